// The camera network's input, and the points' unary scores from its logits and from the score tables. The CPU's
// version is ldls_node/backends/cpu/unary_scores.py. The logits are sampled only at the points, never upsampled.

// Linear interpolation along one axis, with half-pixel centres.
struct AxisSample {
    int low, high;
    float fraction;

    INLINE AxisSample(int output_index, float scale, int input_size) {
        const float coordinate = fminf(fmaxf((output_index + 0.5f) * scale - 0.5f, 0), input_size - 1);
        low = int(coordinate);
        high = min(low + 1, input_size - 1);
        fraction = coordinate - low;
    }
};

template <class T>
INLINE float sample_bilinear(const T* values, int row_stride, int column_stride, AxisSample y, AxisSample x) {
    const T* top_row = values + y.low * row_stride;
    const T* bottom_row = values + y.high * row_stride;
    const float top_left = top_row[x.low * column_stride];
    const float bottom_left = bottom_row[x.low * column_stride];
    const float top = fmaf(x.fraction, top_row[x.high * column_stride] - top_left, top_left);
    const float bottom = fmaf(x.fraction, bottom_row[x.high * column_stride] - bottom_left, bottom_left);
    return fmaf(y.fraction, bottom - top, top);
}

// Resizes interleaved bytes to normalised float planes in one pass, with one thread per output pixel.
// It also stores `binding`, from which later kernels get the address of this view's logits.
KERNEL prepare_image(const Memory m, const ImageBinding binding) {
    const View& view = get_view(m, binding.view_index);
    const int width = view.width;
    const int height = view.height;
    const int factor = binding.supersampling_factor;
    const int pixel_count = binding.input_height * binding.input_width;
    const float scale_y = view.height / (binding.input_height * factor);
    const float scale_x = view.width / (binding.input_width * factor);
    if (get_thread_index() == 0) m.image_bindings[binding.view_index] = binding;
    FOR_EACH_THREAD(pixel, pixel_count) {
        float sums[3] = {};
        for (int subrow = 0; subrow < factor; ++subrow)
            for (int subcolumn = 0; subcolumn < factor; ++subcolumn) {
                const AxisSample y(pixel / binding.input_width * factor + subrow, scale_y, height);
                const AxisSample x(pixel % binding.input_width * factor + subcolumn, scale_x, width);
#pragma unroll
                for (int plane = 0; plane < 3; ++plane) {
                    const unsigned char* channel = m.upload + view.rgb_offset + (IS_BGR ? 2 - plane : plane);
                    sums[plane] += sample_bilinear(channel, 3 * width, 3, y, x);
                }
            }
        float* input = (float*)binding.input_address;
#pragma unroll
        for (int plane = 0; plane < 3; ++plane) {
            const float intensity = floorf(sums[plane] / (factor * factor) + 0.5f);
            input[plane * pixel_count + pixel] = (intensity - PIXEL_MEAN[plane]) / PIXEL_STD[plane];
        }
    }
}

// Adds `weight` times the pixel's softmax to `sum`. At temperature 0, the softmax is one-hot.
INLINE void add_pixel_scores(
    const Memory& m, int view_index, int row, int column, float weight, float temperature, Scores& sum) {
    const ImageBinding& binding = m.image_bindings[view_index];
    const AxisSample y(row, binding.logits_height / get_view(m, view_index).height, binding.logits_height);
    const AxisSample x(column, binding.logits_width / get_view(m, view_index).width, binding.logits_width);
    Scores logits;
    FOR_EACH_CLASS(c) {
        const size_t plane_offset = size_t(CHANNEL_BY_CLASS[c]) * binding.logits_height * binding.logits_width;
        const float* plane = (const float*)binding.logits_address + plane_offset;
        logits.values[c] = sample_bilinear(plane, binding.logits_width, 1, y, x);
    }
    if (!(fabsf(logits.compute_sum()) < MAX_FLOAT)) get_status(m).has_non_finite_logits = 1;
    float max_logit;
    const int top_class = logits.find_argmax(max_logit);
    if (temperature == 0) {
        FOR_EACH_CLASS(c) sum.values[c] += c == top_class ? weight : 0;
        return;
    }
    const float inverse_temperature = 1 / temperature;
    FOR_EACH_CLASS(c) logits.values[c] = expf(fmaxf((logits.values[c] - max_logit) * inverse_temperature, -40));
    const float scale = weight / logits.compute_sum();
    FOR_EACH_CLASS(c) sum.values[c] = fmaf(scale, logits.values[c], sum.values[c]);
}

INLINE float3 get_xyz(float4 point) { return make_float3(point.x, point.y, point.z); }

INLINE void add_table_scores(const Memory& m, int row, int start_table, int stop_table, Scores& sum) {
    for (int table = start_table; table < stop_table; ++table) {
        const float* scores = get_table_scores(m, table, m.index_by_row[row]);
        if (!scores) continue;
        FOR_EACH_CLASS(c) sum.values[c] += m.window_weight * scores[CHANNEL_BY_CLASS[c]];
    }
}

// A row's scores from all cameras and from the score tables that are observations.
INLINE Scores sum_observed_scores(const Memory& m, int row) {
    Scores sum;
    const int radius = m.window_radius;
    for (int view_index = 0; view_index < get_header(m).view_count; ++view_index) {
        const View& view = get_view(m, view_index);
        Pixel pixel;
        if (!project_point(m, view, get_xyz(m.sorted_points[row]), pixel)) continue;
        const float weight = m.pixel_weight * compute_visibility(m, pixel);
        for (int v = max(0, pixel.row - radius); v < min(int(view.height), pixel.row + radius + 1); ++v)
            for (int u = max(0, pixel.column - radius); u < min(int(view.width), pixel.column + radius + 1); ++u)
                add_pixel_scores(m, view_index, v, u, weight, m.temperature, sum);
    }
    add_table_scores(m, row, 0, m.parameters->observation_table_count, sum);
    return sum;
}

// The host finds the hazards in these observations: ldls_node/backends/cpu/hazards.py.
INLINE void record_observation(const Memory& m, int row, const Scores& scores) {
    float max_score;
    const int top_class = scores.find_argmax(max_score);
    const float weight = scores.compute_sum();
    const int label = weight > 0 ? CHANNEL_BY_CLASS[top_class] + 1 : 0;
    const int percent = weight >= MIN_OBSERVATION_WEIGHT * m.window_weight ? int(100 * (max_score / weight)) : 0;
    write_observation(m, m.index_by_row[row], label, percent, m.sorted_points[row].w >= MIN_ON_GROUND_PROBABILITY);
}

KERNEL clear_class_totals(const Memory m) { FOR_EACH_THREAD(c, CLASS_COUNT) m.class_totals[c] = 0; }

// Writes `unary_scores`, indexed [row][QUAD_COUNT]. Each warp adds to `class_totals` with one atomic per class, in
// 32.32 fixed point, so that the order of the additions does not affect the result.
KERNEL gather_unary_scores(const Memory m) {
    const int count = m.counts->selected_count;
    FOR_EACH_THREAD(row, ceil_divide(count, WARP_SIZE) * WARP_SIZE) {
        Scores scores;
        if (row < count) {
            scores = sum_observed_scores(m, row);
            record_observation(m, row, scores);
            add_table_scores(m, row, m.parameters->observation_table_count, m.parameters->table_count, scores);
            scores.store_row(m.unary_scores, row);
        }
        FOR_EACH_CLASS(c) {
            const float total = compute_warp_sum(scores.values[c]) / m.window_weight * 4294967296.0f;
            if (get_lane_index() == 0 && total >= 1) atomicAdd(m.class_totals + c, (unsigned long long)total);
        }
    }
}

// Reweights each row by inverse class frequency and by its ground probability, preserving the row's sum.
KERNEL apply_priors(const Memory m) {
    __shared__ float class_weights[CLASS_COUNT];
    if (threadIdx.x < CLASS_COUNT) {
        unsigned long long total = 1;
        for (int c = 0; c < CLASS_COUNT; ++c) total += m.class_totals[c];
        const float frequency = float(m.class_totals[threadIdx.x]) / float(total);
        class_weights[threadIdx.x] = powf(frequency + CLASS_FREQUENCY_OFFSET, -m.balance);
    }
    __syncthreads();
    FOR_EACH_THREAD(row, m.counts->selected_count) {
        Scores scores;
        scores.add_row(1, m.unary_scores, row);
        const float weight = scores.compute_sum();
        const float ground_odds = expf(m.ground_prior * (2 * m.sorted_points[row].w - 1));
        FOR_EACH_CLASS(c) scores.values[c] *= class_weights[c] * (IS_GROUND_CLASS[c] ? ground_odds : 1);
        const float scale = weight / scores.compute_sum();
        FOR_EACH_CLASS(c) scores.values[c] = fmaf(scale, scores.values[c], MIN_SCORE);
        scores.store_row(m.unary_scores, row);
        m.unary_weights[row] = weight;
    }
}

// Labels each point from its own pixels, without diffusion.
KERNEL look_up_labels(const Memory m) {
    if (get_thread_index() == 0) get_status(m).serial = get_header(m).serial;
    FOR_EACH_THREAD(row, m.counts->selected_count) {
        Scores scores;
        for (int view_index = 0; view_index < get_header(m).view_count; ++view_index) {
            Pixel pixel;
            if (project_point(m, get_view(m, view_index), get_xyz(m.sorted_points[row]), pixel))
                add_pixel_scores(m, view_index, pixel.row, pixel.column, 1, 1, scores);
        }
        float max_score;
        const int top_class = scores.find_argmax(max_score);
        const int index = m.index_by_row[row];
        if (max_score > 0) write_label(m, index, CHANNEL_BY_CLASS[top_class] + 1, max_score / scores.compute_sum());
    }
}
