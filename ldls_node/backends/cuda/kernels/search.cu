// The split into A and B, and the exact k-nearest-neighbour search.
//
// The tree is implicit in the Hilbert order: a leaf is 32 consecutive points of A, and a node 32 consecutive children,
// each with a tight bounding box. So it adapts to any density with no cell size, and is built by three reductions.
// One warp answers a query. Its lanes test a node's 32 children with one coalesced load, and hold the sorted list of
// the nearest candidates in registers, one entry per lane.

INLINE bool is_row_in_a(const Memory& m, int row) {
    if (row >= m.counts->selected_count) return false;
    unsigned hash = unsigned(m.index_by_row[row]) + unsigned(m.split_seed + 1) * 0x3C6EF372u;
    for (int i = 0; i < 2; ++i) hash = (hash ^ hash >> 16) * 0x45D9F3Bu;
    return (hash ^ hash >> 16) < m.parameters->split_threshold;
}

// Counts the points of A in each tile of BLOCK_SIZE rows.
KERNEL count_subset_a(const Memory m) {
    FOR_EACH_BLOCK(tile, ceil_divide(m.counts->selected_count, BLOCK_SIZE)) {
        const int a_count = __syncthreads_count(is_row_in_a(m, tile * BLOCK_SIZE + threadIdx.x));
        if (threadIdx.x == 0) m.tile_counts[tile] = a_count;
    }
}

// A stable partition. Each warp sums the tile counts itself, which costs less than a launch for their prefix sum.
KERNEL split_points(const Memory m) {
    __shared__ int warp_counts[BLOCK_SIZE / WARP_SIZE];
    const int selected_count = m.counts->selected_count;
    const int tile_count = ceil_divide(selected_count, BLOCK_SIZE);
    const int warp = threadIdx.x / WARP_SIZE;
    if (selected_count == 0 && get_thread_index() == 0) m.counts->a_count = 0;
    FOR_EACH_BLOCK(tile, tile_count) {
        int prefix_sum = 0;
        int a_count = 0;
        for (int other_tile = get_lane_index(); other_tile < tile_count; other_tile += WARP_SIZE) {
            a_count += m.tile_counts[other_tile];
            prefix_sum += other_tile < tile ? m.tile_counts[other_tile] : 0;
        }
        prefix_sum = compute_warp_sum(prefix_sum);
        a_count = compute_warp_sum(a_count);
        const int row = tile * BLOCK_SIZE + threadIdx.x;
        const bool is_in_a = is_row_in_a(m, row);
        const unsigned ballot = __ballot_sync(FULL_MASK, is_in_a);
        if (get_lane_index() == 0) warp_counts[warp] = __popc(ballot);
        __syncthreads();
        for (int other_warp = 0; other_warp < warp; ++other_warp) prefix_sum += warp_counts[other_warp];
        __syncthreads();
        prefix_sum += __popc(ballot & ((1u << get_lane_index()) - 1));
        if (row == 0) m.counts->a_count = a_count;
        if (row < selected_count) {
            const int position = is_in_a ? prefix_sum : a_count + row - prefix_sum;
            m.split_points[position] = m.sorted_points[row];
            m.row_by_position[position] = row;
        }
    }
}

// Level 0 is the points.
INLINE int count_nodes(int level, int point_count) { return (point_count + (1 << 5 * level) - 1) >> 5 * level; }

// `boxes` holds the levels consecutively. A box is its minimum corner followed by its maximum corner.
INLINE float4* get_box(const Memory& m, int level, int node) {
    for (int lower_level = 1; lower_level < level; ++lower_level) node += count_nodes(lower_level, m.capacity);
    return m.boxes + 2 * node;
}

INLINE float reduce_min(float value) { return decode_sort_key(compute_warp_min(encode_sort_key(value))); }
INLINE float reduce_max(float value) { return -reduce_min(-value); }

// One warp per node of the level `step.index`, and one lane per child.
KERNEL compute_boxes(const Memory m, const Step step) {
    const int level = step.index;
    const int a_count = m.counts->a_count;
    FOR_EACH_WARP(node, count_nodes(level, a_count)) {
        const int child = min(node * WARP_SIZE + get_lane_index(), count_nodes(level - 1, a_count) - 1);
        float4 low = level == 1 ? m.split_points[child] : get_box(m, level - 1, child)[0];
        float4 high = level == 1 ? low : get_box(m, level - 1, child)[1];
        low = make_float4(reduce_min(low.x), reduce_min(low.y), reduce_min(low.z), 0);
        high = make_float4(reduce_max(high.x), reduce_max(high.y), reduce_max(high.z), 0);
        if (get_lane_index() == 0) {
            get_box(m, level, node)[0] = low;
            get_box(m, level, node)[1] = high;
        }
    }
}

struct Query {
    float4 point;
    int a_count;
    int neighbour_count;
    int window_start;        // The first of the 32 positions nearest on the curve, which give the initial bound.
    float squared_bound;     // The squared distance of the last entry. Only strictly nearer points are visited.
    float squared_distance;  // The distance of this lane's entry.
    int neighbour;           // The position of this lane's entry.
};

// The lane with the smallest distance below the bound, or -1. The lane index replaces the five lowest bits of the
// distance, so that one reduction gives the approximate argmin.
INLINE int find_nearest_lane(float squared_distance, float squared_bound) {
    const bool is_candidate = squared_distance < squared_bound;
    const unsigned key = is_candidate ? (__float_as_uint(squared_distance) & ~31u) | get_lane_index() : FULL_MASK;
    const unsigned min_key = compute_warp_min(key);
    return min_key == FULL_MASK ? -1 : int(min_key & 31);
}

// Inserts into the list those of the 32 positions from `start` that are nearer than the bound.
INLINE void insert_candidates(const Memory& m, Query& query, int start, bool is_lane_excluded) {
    const int position = start + get_lane_index();
    float squared_distance = MAX_FLOAT;
    if (position < query.a_count && !is_lane_excluded) {
        const float4 p = m.split_points[position];
        squared_distance = compute_squared_norm(p.x - query.point.x, p.y - query.point.y, p.z - query.point.z);
    }
    for (int lane; (lane = find_nearest_lane(squared_distance, query.squared_bound)) >= 0;) {
        const float inserted_distance = __shfl_sync(FULL_MASK, squared_distance, lane);
        const float previous_distance = __shfl_up_sync(FULL_MASK, query.squared_distance, 1);
        const int previous_neighbour = __shfl_up_sync(FULL_MASK, query.neighbour, 1);
        if (lane == get_lane_index()) squared_distance = MAX_FLOAT;
        if (inserted_distance < query.squared_distance) {
            const bool is_shifted = get_lane_index() > 0 && inserted_distance < previous_distance;
            query.squared_distance = is_shifted ? previous_distance : inserted_distance;
            query.neighbour = is_shifted ? previous_neighbour : start + lane;
        }
        query.squared_bound = __shfl_sync(FULL_MASK, query.squared_distance, query.neighbour_count - 1);
    }
}

// Visits the 32 nodes from `start`, nearest first, so the bound decreases early. Among duplicates it becomes 0 at once,
// which ends the search. The order is independent of neighbour_count, so a short list is a prefix of a longer one.
template <int LEVEL> INLINE void visit_nodes(const Memory& m, Query& query, int start) {
    const int node = start + get_lane_index();
    float squared_distance = MAX_FLOAT;
    if (node < count_nodes(LEVEL, query.a_count)) {
        const float4 low = get_box(m, LEVEL, node)[0];
        const float4 high = get_box(m, LEVEL, node)[1];
        const float4 p = query.point;
        squared_distance = compute_squared_norm(
            fmaxf(fmaxf(low.x - p.x, p.x - high.x), 0), fmaxf(fmaxf(low.y - p.y, p.y - high.y), 0),
            fmaxf(fmaxf(low.z - p.z, p.z - high.z), 0));
    }
    for (int lane; (lane = find_nearest_lane(squared_distance, query.squared_bound)) >= 0;) {
        if (lane == get_lane_index()) squared_distance = MAX_FLOAT;
        visit_nodes<LEVEL - 1>(m, query, (start + lane) * WARP_SIZE);
    }
}

template <> INLINE void visit_nodes<0>(const Memory& m, Query& query, int start) {
    const bool is_in_window = unsigned(start + get_lane_index() - query.window_start) < WARP_SIZE;
    insert_candidates(m, query, start, is_in_window);
}

// `requested_count`, limited to the number of other points in A.
INLINE int count_neighbours(const Memory& m, int position, int requested_count) {
    const int a_count = m.counts->a_count;
    return min(requested_count, a_count - (position < a_count));
}

// Writes `neighbours`, indexed [position][MAX_NEIGHBOURS]: positions in A, nearest first.
KERNEL find_neighbours(const Memory m) {
    const int a_count = m.counts->a_count;
    FOR_EACH_WARP(position, m.counts->selected_count) {
        const bool is_in_a = position < a_count;
        const int requested_count = is_in_a ? m.parameters->search_knn : m.parameters->search_knn_post;
        const int neighbour_count = count_neighbours(m, position, requested_count);
        if (neighbour_count == 0) continue;
        const int window_centre = is_in_a ? position : m.row_by_position[position] - (position - a_count);
        const int window_start = max(min(window_centre - WARP_SIZE / 2, a_count - WARP_SIZE), 0);
        Query query = {m.split_points[position], a_count, neighbour_count, window_start, MAX_FLOAT, MAX_FLOAT, 0};
        insert_candidates(m, query, window_start, window_start + get_lane_index() == position);
        for (int start = 0; start < count_nodes(TREE_DEPTH, a_count); start += WARP_SIZE)
            visit_nodes<TREE_DEPTH>(m, query, start);
        if (get_lane_index() < neighbour_count)
            m.neighbours[position * MAX_NEIGHBOURS + get_lane_index()] = query.neighbour;
    }
}
