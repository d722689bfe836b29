// Levelling, reflections and the ground model of the whole scan: ugvseg/geometry.
//
// The atomics are integer minima, whose order does not matter. A ground cell is one 64-bit word with its minimum z in
// the high half and that point's scan index in the low half.

constexpr unsigned long long NO_POINT = ~0ull;
constexpr unsigned EMPTY_POLAR_CELL = ~0u;
constexpr int POLAR_CELL_COUNT = SECTOR_COUNT * RING_COUNT;

INLINE int offset_cell(int cell, int row_offset, int column_offset) {
    return (cell + GRID_SIZE * row_offset + column_offset) & (GRID_SIZE * GRID_SIZE - 1);
}

INLINE int get_ground_cell(float4 point) {
    return offset_cell(0, int(floorf(point.x / CELL_SIZE_M)), int(floorf(point.y / CELL_SIZE_M)));
}

// The scan index of a cell's lowest point, or -1.
INLINE int get_lowest_point(const Memory& m, int cell) { return int(unsigned(m.lowest_points[cell])); }

INLINE bool is_lowest_point(const Memory& m, int index) {
    return m.polar_cells[index] >= 0 && get_lowest_point(m, get_ground_cell(m.level_points[index])) == index;
}

INLINE float compute_cone_z(float4 apex, float4 point, float slope) {
    const float dx = point.x - apex.x;
    const float dy = point.y - apex.y;
    return apex.z + slope * sqrtf(dx * dx + dy * dy);
}

// Each LiDAR has its own polar grid, and the grids are consecutive in memory.
INLINE int get_polar_cell(const Memory& m, int index, float4 point) {
    int segment = 0;
    while (index >= get_segment(m, segment).stop) ++segment;
    const float x = point.x - get_segment(m, segment).origin_m[0];
    const float y = point.y - get_segment(m, segment).origin_m[1];
    const float pseudo_sine = y / fmaxf(fabsf(x) + fabsf(y), 1e-6f);
    const float pseudo_angle = x >= 0 ? 1 + pseudo_sine : 3 - pseudo_sine;
    const int sector = int(pseudo_angle * (SECTOR_COUNT / 4)) % SECTOR_COUNT;
    const int ring = min(int(sqrtf(x * x + y * y) / RING_WIDTH_M), RING_COUNT - 1);
    return segment * POLAR_CELL_COUNT + sector * RING_COUNT + ring;
}

KERNEL clear_ground(const Memory m) {
    FOR_EACH_THREAD(cell, GRID_SIZE * GRID_SIZE) m.lowest_points[cell] = NO_POINT;
    FOR_EACH_THREAD(cell, get_header(m).segment_count * POLAR_CELL_COUNT) m.polar_minimum_z[cell] = EMPTY_POLAR_CELL;
}

KERNEL level_points(const Memory m) {
    const float* r = get_header(m).level_from_lidar;
    FOR_EACH_THREAD(index, get_header(m).point_count) {
        const float3 p = get_scan_point(m, index);
        m.polar_cells[index] = -1;
        if (!is_return(p)) continue;
        const float4 point = make_float4(
            r[0] * p.x + r[1] * p.y + r[2] * p.z, r[3] * p.x + r[4] * p.y + r[5] * p.z,
            r[6] * p.x + r[7] * p.y + r[8] * p.z, 0);
        const int cell = get_polar_cell(m, index, point);
        m.level_points[index] = point;
        m.polar_cells[index] = cell;
        atomicMin(m.polar_minimum_z + cell, encode_sort_key(point.z));
    }
}

// Up to MEDIAN_CELL_COUNT consecutive occupied cells of a sector.
struct ProfileWindow {
    float z[MEDIAN_CELL_COUNT];
    int rings[MEDIAN_CELL_COUNT];
    int count = 0;

    // Reads from `ring + direction` onwards, and leaves `ring` at the last cell read.
    INLINE ProfileWindow(const unsigned* sector, int& ring, int direction) {
        while (count < MEDIAN_CELL_COUNT && unsigned(ring += direction) < RING_COUNT) {
            if (sector[ring] == EMPTY_POLAR_CELL) continue;
            z[count] = decode_sort_key(sector[ring]);
            rings[count++] = ring;
        }
    }

    INLINE int find_median_index() const {
        for (int i = 0; i < count; ++i) {
            int rank = 0;
            for (int j = 0; j < count; ++j) rank += z[j] < z[i] || (z[j] == z[i] && rings[j] < rings[i]);
            if (rank == count / 2) return i;
        }
        return 0;
    }

    INLINE float find_median_z() const { return z[find_median_index()]; }
};

// The z below which a return in an occupied polar cell is a reflection.
INLINE float compute_reflection_threshold(const Memory& m, int cell) {
    const int ring = cell % RING_COUNT;
    const unsigned* sector = m.polar_minimum_z + (cell - ring);
    int near_ring = ring;
    int far_ring = ring;
    const ProfileWindow near(sector, near_ring, -1);
    if (near.count < MEDIAN_CELL_COUNT) return -MAX_FLOAT;
    if (decode_sort_key(sector[ring]) > near.z[MEDIAN_CELL_COUNT - 1] - REFLECTION_DEPTH_M) return -MAX_FLOAT;
    const ProfileWindow far(sector, far_ring, 1);
    const int median = near.find_median_index();
    const float origin_z = get_segment(m, cell / POLAR_CELL_COUNT).origin_m[2];
    if (far.count == 0 || near.z[median] >= origin_z || near.rings[median] == 0) return -MAX_FLOAT;
    const float ray_z = origin_z + (near.z[median] - origin_z) * (ring + 1) / near.rings[median];
    float ground_z = fminf(near.z[median], far.find_median_z());
    for (int window = 1; window < NEAR_WINDOW_COUNT; ++window) {
        const ProfileWindow nearer(sector, near_ring, -1);
        if (nearer.count == MEDIAN_CELL_COUNT) ground_z = fminf(ground_z, nearer.find_median_z());
    }
    return fminf(ground_z - REFLECTION_DEPTH_M, ray_z);
}

KERNEL find_reflection_thresholds(const Memory m) {
    FOR_EACH_THREAD(cell, get_header(m).segment_count * POLAR_CELL_COUNT) {
        if (m.polar_minimum_z[cell] == EMPTY_POLAR_CELL) continue;
        m.polar_threshold_z[cell] = compute_reflection_threshold(m, cell);
    }
}

INLINE bool is_reflection(const Memory& m, int index) {
    return m.level_points[index].z < m.polar_threshold_z[m.polar_cells[index]];
}

KERNEL find_lowest_points(const Memory m) {
    FOR_EACH_THREAD(index, get_header(m).point_count) {
        if (m.polar_cells[index] < 0 || is_reflection(m, index)) continue;
        const float4 point = m.level_points[index];
        const unsigned long long word = (unsigned long long)encode_sort_key(point.z) << 32 | unsigned(index);
        atomicMin(m.lowest_points + get_ground_cell(point), word);
    }
}

KERNEL find_pits(const Memory m) {
    FOR_EACH_THREAD(index, get_header(m).point_count) {
        if (!is_lowest_point(m, index)) continue;
        const float4 point = m.level_points[index];
        const int cell = get_ground_cell(point);
        int adjacent_count = 0;
        int higher_count = 0;
        for (int row_offset = -1; row_offset <= 1; ++row_offset)
            for (int column_offset = -1; column_offset <= 1; ++column_offset) {
                const int other = get_lowest_point(m, offset_cell(cell, row_offset, column_offset));
                if (other < 0 || other == index) continue;
                adjacent_count += 1;
                higher_count += m.level_points[other].z > point.z + PIT_DEPTH_M;
            }
        m.is_pit[index] = adjacent_count >= 3 && higher_count == adjacent_count;
    }
}

// For each cell's lowest point: the other apex with the lowest cone at each of the two slopes, and the support.
KERNEL find_apexes(const Memory m) {
    const float obstacle_slope = get_header(m).obstacle_slope;
    FOR_EACH_THREAD(index, get_header(m).point_count) {
        if (!is_lowest_point(m, index)) continue;
        const float4 point = m.level_points[index];
        const int cell = get_ground_cell(point);
        float label_z = MAX_FLOAT;
        float obstacle_z = MAX_FLOAT;
        int label_apex = -1;
        int obstacle_apex = -1;
        int support = 0;
        for (int row_offset = -CONE_RADIUS_CELLS; row_offset <= CONE_RADIUS_CELLS; ++row_offset)
#pragma unroll
            for (int column_offset = -CONE_RADIUS_CELLS; column_offset <= CONE_RADIUS_CELLS; ++column_offset) {
                const int other = get_lowest_point(m, offset_cell(cell, row_offset, column_offset));
                if (other < 0 || other == index || m.is_pit[other]) continue;
                const float4 apex = m.level_points[other];
                const float label_cone_z = compute_cone_z(apex, point, MAX_SLOPE);
                const float obstacle_cone_z = compute_cone_z(apex, point, obstacle_slope);
                support += fabsf(point.z - apex.z) <= label_cone_z - apex.z;
                if (label_cone_z < label_z) {
                    label_z = label_cone_z;
                    label_apex = other;
                }
                if (obstacle_cone_z < obstacle_z) {
                    obstacle_z = obstacle_cone_z;
                    obstacle_apex = other;
                }
            }
        m.label_apex[index] = label_apex;
        m.obstacle_apex[index] = obstacle_apex;
        m.support[index] = support;
    }
}

// The height of a return that is not a reflection. `apexes` are those for `slope`.
INLINE float compute_height(const Memory& m, int index, const int* apexes, float slope) {
    const float4 point = m.level_points[index];
    const int lowest = get_lowest_point(m, get_ground_cell(point));
    float ground_z = point.z;
    if (!m.is_pit[lowest]) ground_z = fminf(ground_z, compute_cone_z(m.level_points[lowest], point, slope));
    if (apexes[lowest] >= 0)
        ground_z = fminf(ground_z, compute_cone_z(m.level_points[apexes[lowest]], point, slope));
    return point.z - ground_z;
}

INLINE float compute_label_height(const Memory& m, int index) {
    return is_reflection(m, index) ? 0 : compute_height(m, index, m.label_apex, MAX_SLOPE);
}

INLINE int get_support(const Memory& m, int index) {
    return is_reflection(m, index) ? 0 : m.support[get_lowest_point(m, get_ground_cell(m.level_points[index]))];
}
