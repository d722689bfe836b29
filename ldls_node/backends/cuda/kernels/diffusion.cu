// The graph on A, the diffusion, the step to B and the labels: ldls_node/backends/cpu/graph.py and diffusion.py.
//
// Edges are most of a pass's memory traffic, so each is one 32-bit word. The low bits are the neighbour's position,
// and the rest are the weight as an integer multiple of a per-point unit (17 bits for 20,000 points, 14 for 260,000).
// The rounding error is added to the self-edge, so the weights keep their exact sum.
// Four edges form a uint4, indexed [edge / 4][position], so a warp's loads are coalesced.

INLINE int get_position_bit_count(const Memory& m) { return max(32 - __clz(m.counts->a_count - 1), 12); }

struct SymmetricMatrix {
    float xx, yy, zz, xy, xz, yz;
};

// The unnormalised covariance of a point and its neighbours.
INLINE SymmetricMatrix compute_scatter_matrix(const Memory& m, int position, int neighbour_count) {
    const float4 point = m.split_points[position];
    float3 sum = make_float3(0, 0, 0);
    SymmetricMatrix s = {};
    for (int slot = 0; slot < neighbour_count; ++slot) {
        const float4 neighbour = m.split_points[m.neighbours[position * MAX_NEIGHBOURS + slot]];
        const float3 d = make_float3(neighbour.x - point.x, neighbour.y - point.y, neighbour.z - point.z);
        sum = make_float3(sum.x + d.x, sum.y + d.y, sum.z + d.z);
        s = {fmaf(d.x, d.x, s.xx), fmaf(d.y, d.y, s.yy), fmaf(d.z, d.z, s.zz),
             fmaf(d.x, d.y, s.xy), fmaf(d.x, d.z, s.xz), fmaf(d.y, d.z, s.yz)};
    }
    const float scale = -1.0f / (neighbour_count + 1);
    return {fmaf(sum.x * scale, sum.x, s.xx), fmaf(sum.y * scale, sum.y, s.yy), fmaf(sum.z * scale, sum.z, s.zz),
            fmaf(sum.x * scale, sum.y, s.xy), fmaf(sum.x * scale, sum.z, s.xz), fmaf(sum.y * scale, sum.z, s.yz)};
}

// The adjugate, scaled to a trace of 1.
INLINE SymmetricMatrix compute_adjugate(const SymmetricMatrix& s) {
    const SymmetricMatrix a = {
        fmaf(s.yy, s.zz, -s.yz * s.yz), fmaf(s.xx, s.zz, -s.xz * s.xz), fmaf(s.xx, s.yy, -s.xy * s.xy),
        fmaf(s.xz, s.yz, -s.zz * s.xy), fmaf(s.xy, s.yz, -s.yy * s.xz), fmaf(s.xy, s.xz, -s.xx * s.yz)};
    const float scale = 1 / (a.xx + a.yy + a.zz);
    return {a.xx * scale, a.yy * scale, a.zz * scale, a.xy * scale, a.xz * scale, a.yz * scale};
}

INLINE SymmetricMatrix square_matrix(const SymmetricMatrix& s) {
    return {compute_squared_norm(s.xx, s.xy, s.xz), compute_squared_norm(s.xy, s.yy, s.yz),
            compute_squared_norm(s.xz, s.yz, s.zz), s.xy * (s.xx + s.yy) + s.xz * s.yz,
            s.xz * (s.xx + s.zz) + s.xy * s.yz,     s.yz * (s.yy + s.zz) + s.xy * s.xz};
}

// The column with the largest diagonal element.
INLINE float4 get_dominant_column(const SymmetricMatrix& s) {
    if (s.xx >= s.yy && s.xx >= s.zz) return make_float4(s.xx, s.xy, s.xz, 0);
    if (s.yy >= s.zz) return make_float4(s.xy, s.yy, s.yz, 0);
    return make_float4(s.xz, s.yz, s.zz, 0);
}

// A normal is the direction of least variance, which is the dominant eigenvector of the covariance's adjugate.
// Repeated squaring finds it in registers, with a fixed iteration count.
KERNEL fit_normals(const Memory m) {
    const bool uses_normals = m.plane_edge != 0;
    FOR_EACH_THREAD(position, m.counts->a_count) {
        const int neighbour_count = uses_normals ? count_neighbours(m, position, m.parameters->num_knn) : 0;
        SymmetricMatrix scatter = compute_scatter_matrix(m, position, neighbour_count);
        // Collinear or coincident points have no normal. More regularisation in x and y than in z makes it vertical.
        const float regularisation = 1e-4f * (scatter.xx + scatter.yy + scatter.zz) + 1e-12f;
        scatter.xx += 2 * regularisation;
        scatter.yy += 3 * regularisation;
        scatter.zz += regularisation;
        SymmetricMatrix power = compute_adjugate(scatter);
        for (int i = 0; i < NORMAL_SQUARINGS; ++i) power = square_matrix(power);
        const float4 normal = get_dominant_column(power);
        m.normals[position] = scale_vector(1 / sqrtf(compute_squared_norm(normal.x, normal.y, normal.z)), normal);
    }
}

struct Vertex {
    float4 point;
    float inverse_variance;

    INLINE Vertex(const Memory& m, int position)
        : point(m.split_points[position]), inverse_variance(1 / (m.sigma_m * m.sigma_m)) {}

    INLINE float compute_edge_weight(const Memory& m, int neighbour_position) const {
        const float4 neighbour = m.split_points[neighbour_position];
        const float4 normal = m.normals[neighbour_position];
        const float3 d = make_float3(neighbour.x - point.x, neighbour.y - point.y, neighbour.z - point.z);
        const float ground_difference = neighbour.w - point.w;
        const float plane_distance_m = d.x * normal.x + d.y * normal.y + d.z * normal.z;
        const float cost = compute_squared_norm(d.x, d.y, d.z) * inverse_variance +
                           m.ground_edge * ground_difference * ground_difference +
                           m.plane_edge * fabsf(plane_distance_m);
        return expf(-fminf(cost, MAX_EXPONENT));
    }
};

// Writes W as `edges` and `edge_scales` (the self-edge's weight, and the weight unit), and S as `source_terms`.
KERNEL build_edges(const Memory m) {
    const int position_bit_count = get_position_bit_count(m);
    FOR_EACH_THREAD(position, m.counts->a_count) {
        const int neighbour_count = count_neighbours(m, position, m.parameters->num_knn);
        const int row = m.row_by_position[position];
        const int* neighbours = m.neighbours + position * MAX_NEIGHBOURS;
        const Vertex vertex(m, position);
        float weights[MAX_NEIGHBOURS];
        float weight_sum = 0;
        float max_weight = MIN_SCORE;
#pragma unroll
        for (int slot = 0; slot < MAX_NEIGHBOURS; ++slot) {
            weights[slot] = slot < neighbour_count ? vertex.compute_edge_weight(m, neighbours[slot]) : 0;
            weight_sum += weights[slot];
            max_weight = fmaxf(max_weight, weights[slot]);
        }
        const float max_quantized = FULL_MASK >> position_bit_count;
        const float inverse_unit = max_quantized / max_weight;
        const float unit = max_weight / max_quantized;
        unsigned quantized_sum = 0;
#pragma unroll
        for (int first_slot = 0; first_slot < MAX_NEIGHBOURS; first_slot += 4) {
            unsigned words[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const int slot = first_slot + i;
                const unsigned quantized = unsigned(fminf(fmaf(weights[slot], inverse_unit, 0.5f), max_quantized));
                words[i] = quantized << position_bit_count | (slot < neighbour_count ? neighbours[slot] : position);
                quantized_sum += quantized;
            }
            if (first_slot < neighbour_count)
                m.edges[first_slot / 4 * m.capacity + position] = make_uint4(words[0], words[1], words[2], words[3]);
        }
        const float unary_gain = 1 + m.inflow_growth * weight_sum;
        const float scale = 1 / (1 + weight_sum + unary_gain * m.unary_weights[row]);
        m.edge_scales[position] = make_float2(scale * (1 + fmaf(-unit, quantized_sum, weight_sum)), scale * unit);
        FOR_EACH_QUAD(q) {
            const float4 unary_scores = m.unary_scores[row * QUAD_COUNT + q];
            m.source_terms[position * QUAD_COUNT + q] = scale_vector(scale * unary_gain, unary_scores);
        }
    }
}

// `scores` is double-buffered: passes alternate between its two halves.
INLINE float4* get_scores_after(const Memory& m, int pass_count) {
    return m.scores + size_t(pass_count % 2) * m.capacity * QUAD_COUNT;
}

// One pass of Y <- Y + h (W Y + S - Y), with a thread per four classes of a point. A block's points are spatially
// close, so the scores that it gathers are mostly in L1. Edges use streaming loads, which leaves L2 to the scores.
//
// There is one CUDA graph per power of two of passes, and a pass count runs one graph per set bit, highest first.
// So this launch follows all the passes of the bits above `step.size`.
KERNEL diffuse_scores(const Memory m, const Step step) {
    const int completed_count = m.parameters->completed_count;
    const int position_bit_count = get_position_bit_count(m);
    const int higher_bits = (m.parameters->pass_count - completed_count) & -2 * step.size;
    const int pass_index = completed_count + higher_bits + step.index;
    const int group_count = ceil_divide(count_neighbours(m, 0, m.parameters->num_knn), 4);
    const float step_size = m.parameters->step_sizes[pass_index];
    const float4* input = get_scores_after(m, pass_index);
    float4* output = get_scores_after(m, pass_index + 1);
    FOR_EACH_THREAD(i, m.counts->a_count * QUAD_COUNT) {
        const float4 source_term = __ldcs(m.source_terms + i);
        if (pass_index == 0) {
            output[i] = scale_vector(step_size, source_term);
            continue;
        }
        const int position = i / QUAD_COUNT;
        const int quad = i % QUAD_COUNT;
        float4 sum = make_float4(0, 0, 0, 0);
#pragma unroll 2
        for (int group = 0; group < group_count; ++group) {
            const uint4 edges = __ldcs(m.edges + group * m.capacity + position);
            const unsigned words[4] = {edges.x, edges.y, edges.z, edges.w};
#pragma unroll
            for (const unsigned word : words) {
                const unsigned neighbour = word & ((1u << position_bit_count) - 1);
                sum = add_scaled_vector(sum, word >> position_bit_count, __ldg(input + neighbour * QUAD_COUNT + quad));
            }
        }
        const float2 scales = __ldg(m.edge_scales + position);
        const float4 previous = __ldg(input + i);
        const float4 full_step = add_scaled_vector(add_scaled_vector(source_term, scales.x, previous), scales.y, sum);
        output[i] = add_scaled_vector(scale_vector(1 - step_size, previous), step_size, full_step);
    }
}

// One thread per point. A point of B takes its single diffusion step here, so its scores are never stored.
KERNEL read_labels(const Memory m) {
    const float4* diffused_scores = get_scores_after(m, m.parameters->pass_count);
    if (get_thread_index() == 0) get_status(m).serial = get_header(m).serial;
    FOR_EACH_THREAD(position, m.counts->selected_count) {
        const int row = m.row_by_position[position];
        const int neighbour_count = count_neighbours(m, position, m.parameters->num_knn_post);
        const bool is_in_a = position < m.counts->a_count;
        Scores scores;
        float weight_sum = 0;
        if (!is_in_a && neighbour_count) {
            const int* neighbours = m.neighbours + position * MAX_NEIGHBOURS;
            const Vertex vertex(m, position);
            for (int slot = 0; slot < neighbour_count; ++slot) {
                const float weight = vertex.compute_edge_weight(m, neighbours[slot]);
                scores.add_row(weight, diffused_scores, neighbours[slot]);
                weight_sum += weight;
            }
        }
        if (is_in_a) scores.add_row(1, diffused_scores, position);
        else scores.add_row(1 + m.inflow_growth * weight_sum, m.unary_scores, row);
        FOR_EACH_CLASS(c) scores.values[c] = fmaxf(scores.values[c], 0);
        float max_score;
        const int top_class = scores.find_argmax(max_score);
        const float odds_against = fmaxf(scores.compute_sum() / max_score - 1, 1e-6f);
        const float confidence = 1 / (1 + expf(m.confidence_gain * logf(odds_against) - m.confidence_bias));
        write_label(m, m.index_by_row[row], CHANNEL_BY_CLASS[top_class] + 1, confidence);
    }
}
