// Projection, the depth buffers and the selection of points: ldls_node/backends/cpu/visibility.py.

struct Pixel {
    int column, row, depth_cell;
    float range_m;
};

// The lens model with OpenCV's coefficients. `camera_point` must be in the field of view.
INLINE float2 distort_point(const View& v, float3 camera_point) {
    if (v.is_fisheye != 0) {
        const float3 p = camera_point;
        const float radius = fmaxf(sqrtf(p.x * p.x + p.y * p.y), 1e-12f);
        const float angle = atan2f(radius, p.z);
        const float angle2 = angle * angle;
        const float scale = angle * (1 + angle2 * (v.k1 + angle2 * (v.k2 + angle2 * (v.k3 + angle2 * v.k4)))) / radius;
        return make_float2(p.x * scale, p.y * scale);
    }
    const float x = camera_point.x / camera_point.z;
    const float y = camera_point.y / camera_point.z;
    const float r2 = x * x + y * y;
    const float scale = (1 + r2 * (v.k1 + r2 * (v.k2 + r2 * v.k5))) / (1 + r2 * (v.k6 + r2 * (v.k7 + r2 * v.k8)));
    return make_float2(
        x * scale + 2 * v.k3 * x * y + v.k4 * (r2 + 2 * x * x), y * scale + v.k3 * (r2 + 2 * y * y) + 2 * v.k4 * x * y);
}

// Returns whether `p` projects to an unmasked pixel. Recomputing this is cheaper than storing it for each camera.
INLINE bool project_point(const Memory& m, const View& view, float3 p, Pixel& pixel) {
    const float x = view.r00 * p.x + view.r01 * p.y + view.r02 * p.z + view.tx;
    const float y = view.r10 * p.x + view.r11 * p.y + view.r12 * p.z + view.ty;
    const float z = view.r20 * p.x + view.r21 * p.y + view.r22 * p.z + view.tz;
    pixel.range_m = sqrtf(compute_squared_norm(x, y, z));
    if (!(z > view.min_cosine * pixel.range_m)) return false;
    const float2 distorted = distort_point(view, make_float3(x, y, z));
    const float u = fmaf(view.fx, distorted.x, view.cx);
    const float v = fmaf(view.fy, distorted.y, view.cy);
    if (!(-0.5f < u && u < view.width - 0.501f && -0.5f < v && v < view.height - 0.501f)) return false;
    pixel.column = int(u + 0.5f);
    pixel.row = int(v + 0.5f);
    const int depth_row = int((v + 0.5f) / view.cell_px);
    const int depth_column = int((u + 0.5f) / view.cell_px);
    pixel.depth_cell = view.depth_offset + depth_row * view.depth_column_count + depth_column + 1;
    return !(view.mask_offset && m.upload[view.mask_offset + pixel.row * int(view.width) + pixel.column]);
}

// A depth buffer's rows are padded, so the cells on both sides of `depth_cell` need no bounds check.
INLINE float compute_visibility(const Memory& m, const Pixel& pixel) {
    const unsigned* cell = m.depth_buffers + pixel.depth_cell;
    const float nearest_m = __uint_as_float(min(min(cell[-1], cell[0]), cell[1]));
    return fmaxf(powf(nearest_m / pixel.range_m, m.occlusion), MIN_VISIBILITY);
}

KERNEL clear_frame(const Memory m) {
    FOR_EACH_THREAD(cell, get_header(m).depth_cell_count) m.depth_buffers[cell] = __float_as_uint(MAX_FLOAT);
    if (get_thread_index() == 0) {
        *m.counts = Counts{};
        get_status(m) = Status{};
    }
}

// Positive floats have the order of their bits, so the depth buffers are filled by integer atomics.
KERNEL project_points(const Memory m) {
    FOR_EACH_THREAD(index, get_header(m).point_count) {
        write_label(m, index, 0, 0);
        write_observation(m, index, 0, 0, false);
        const float3 p = get_scan_point(m, index);
        bool is_in_view = false;
        for (int view = 0; view < get_header(m).view_count && is_return(p); ++view) {
            Pixel pixel;
            if (!project_point(m, get_view(m, view), p, pixel)) continue;
            atomicMin(m.depth_buffers + pixel.depth_cell, __float_as_uint(pixel.range_m));
            is_in_view = true;
        }
        m.is_in_view[index] = is_in_view;
    }
}

INLINE float sum_visibility(const Memory& m, int index) {
    float camera_weight = 0;
    for (int view = 0; view < get_header(m).view_count && m.is_in_view[index]; ++view) {
        Pixel pixel;
        if (project_point(m, get_view(m, view), get_scan_point(m, index), pixel))
            camera_weight += compute_visibility(m, pixel);
    }
    return camera_weight;
}

// Writes a Status and then the arrays of layout.GEOMETRY_ARRAYS, each contiguous, so that the host needs no transpose.
KERNEL export_geometry(const Memory m) {
    const int count = get_header(m).point_count;
    const float nan = __uint_as_float(0x7fc00000u);
    float* level_xyz = (float*)(m.geometry + sizeof(Status));
    float* height_m = level_xyz + 3 * count;
    float* obstacle_height_m = height_m + count;
    float* camera_weight = obstacle_height_m + count;
    int* support = (int*)(camera_weight + count);
    int* polar_cells = support + count;
    unsigned char* reflections = (unsigned char*)(polar_cells + count);
    if (get_thread_index() == 0) *(Status*)m.geometry = Status{get_header(m).serial, 0};
    FOR_EACH_THREAD(index, count) {
        const bool is_valid = m.polar_cells[index] >= 0;
        const bool is_solid = is_valid && !is_reflection(m, index);
        const float4 point = is_valid ? m.level_points[index] : make_float4(nan, nan, nan, 0);
        level_xyz[3 * index] = point.x;
        level_xyz[3 * index + 1] = point.y;
        level_xyz[3 * index + 2] = point.z;
        height_m[index] = is_valid ? compute_label_height(m, index) : nan;
        obstacle_height_m[index] =
            is_solid ? compute_height(m, index, m.obstacle_apex, get_header(m).obstacle_slope) : nan;
        camera_weight[index] = sum_visibility(m, index);
        support[index] = is_valid ? get_support(m, index) : 0;
        polar_cells[index] = is_valid ? m.polar_cells[index] % POLAR_CELL_COUNT : -1;
        reflections[index] = is_valid && !is_solid;
    }
}

// The order of the atomic counter does not matter, because the selected points are sorted next.
KERNEL select_points(const Memory m) {
    float extent_m = 0;
    FOR_EACH_THREAD(index, get_header(m).point_count) {
        if (m.polar_cells[index] < 0) continue;
        bool has_scores = m.is_in_view[index];
        for (int table = 0; table < m.parameters->table_count; ++table)
            has_scores |= get_table_scores(m, table, index) != nullptr;
        if (!has_scores) continue;
        m.index_by_row[atomicAdd(&m.counts->selected_count, 1)] = index;
        extent_m = fmaxf(extent_m, compute_l1_norm(get_scan_point(m, index)));
    }
    const unsigned max_extent_bits = ~compute_warp_min(~__float_as_uint(extent_m));
    if (get_lane_index() == 0) atomicMax(&m.counts->extent_bits, max_extent_bits);
}

// Writes each row as x, y, z and the probability that the point is ground.
KERNEL gather_sorted_points(const Memory m) {
    FOR_EACH_THREAD(row, m.counts->selected_count) {
        const int index = m.index_by_row[row];
        const float exponent = (compute_label_height(m, index) - GROUND_HEIGHT_M) / GROUND_HEIGHT_SCALE_M;
        const float odds_against = expf(fminf(exponent, MAX_EXPONENT));
        const float certainty = (get_support(m, index) - GROUND_SUPPORT[0]) / (GROUND_SUPPORT[1] - GROUND_SUPPORT[0]);
        const float probability = (0.5f + 0.5f * fminf(fmaxf(certainty, 0), 1)) / (1 + odds_against);
        const float3 p = get_scan_point(m, index);
        m.sorted_points[row] = make_float4(p.x, p.y, p.z, probability);
    }
}
