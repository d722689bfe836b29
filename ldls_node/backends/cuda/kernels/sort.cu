// Sorts the selected points along a Hilbert curve, so that spatial neighbours are mostly adjacent in memory.
//
// A merge sort handles 63-bit keys in five launches, where a radix sort needs sixteen or more. That key resolution
// also orders dense clusters. Ties are broken by scan index, so the result is unique.

constexpr int AXIS_BITS = 21;

INLINE bool is_less(const SortEntry& a, const SortEntry& b) {
    return a.key < b.key || (a.key == b.key && a.index < b.index);
}

// Skilling's transform, "Programming the Hilbert curve" (2004), for a point in the cube from -extent_m to extent_m.
INLINE unsigned long long compute_hilbert_key(float3 p, float extent_m) {
    const float coordinates[3] = {p.x, p.y, p.z};
    unsigned axes[3];
    for (int a = 0; a < 3; ++a)
        axes[a] = min(unsigned((coordinates[a] / extent_m + 1) * (1 << (AXIS_BITS - 1))), (1u << AXIS_BITS) - 1);
    unsigned long long key = 0;
    for (int bit = AXIS_BITS - 1; bit >= 0; --bit) {
        const unsigned low_mask = (1u << bit) - 1;
#pragma unroll
        for (int a = 0; a < 3; ++a) {
            const unsigned is_set = axes[a] >> bit & 1;
            const unsigned swap_mask = is_set ? 0 : (axes[0] ^ axes[a]) & low_mask;
            axes[0] ^= is_set ? low_mask : swap_mask;
            axes[a] ^= swap_mask;
            key = key << 1 | (is_set ^ (key & 1));
        }
    }
    return key;
}

// A bitonic sort of each tile in shared memory, into the first half of `sort_entries`.
KERNEL sort_tiles(const Memory m) {
    __shared__ SortEntry tile[SORT_TILE_SIZE];
    const int count = m.counts->selected_count;
    const float extent_m = __uint_as_float(m.counts->extent_bits);
    FOR_EACH_BLOCK(tile_index, ceil_divide(count, SORT_TILE_SIZE)) {
        const int start = tile_index * SORT_TILE_SIZE;
        for (int i = threadIdx.x; i < SORT_TILE_SIZE; i += BLOCK_SIZE) {
            const int index = start + i < count ? m.index_by_row[start + i] : -1;
            tile[i] = SortEntry{index < 0 ? ~0ull : compute_hilbert_key(get_scan_point(m, index), extent_m), index};
        }
        __syncthreads();
        for (int run_length = 2; run_length <= SORT_TILE_SIZE; run_length *= 2)
            for (int stride = run_length / 2; stride; stride /= 2) {
                for (int pair = threadIdx.x; pair < SORT_TILE_SIZE / 2; pair += BLOCK_SIZE) {
                    const int low = 2 * pair - (pair & (stride - 1));
                    const SortEntry low_entry = tile[low];
                    const SortEntry high_entry = tile[low + stride];
                    if (is_less(high_entry, low_entry) == ((low & run_length) == 0)) {
                        tile[low] = high_entry;
                        tile[low + stride] = low_entry;
                    }
                }
                __syncthreads();
            }
        for (int i = threadIdx.x; i < SORT_TILE_SIZE && start + i < count; i += BLOCK_SIZE)
            m.sort_entries[start + i] = tile[i];
    }
}

// Merges groups of MERGE_WAYS sorted runs. An entry's rank is the number of smaller entries in all runs. The binary
// searches of the runs are interleaved, so their loads overlap. Passes alternate between the halves of `sort_entries`.
KERNEL merge_runs(const Memory m, const Step step) {
    const SortEntry* input = m.sort_entries + step.index % 2 * m.capacity;
    SortEntry* output = m.sort_entries + (step.index + 1) % 2 * m.capacity;
    const int count = m.counts->selected_count;
    const int run_length = step.size;
    FOR_EACH_THREAD(i, count) {
        const SortEntry entry = input[i];
        const int group_start = i - i % (MERGE_WAYS * run_length);
        int rank = i;
        if (group_start + run_length < count) {
            int smaller_counts[MERGE_WAYS] = {};
            for (int stride = run_length; stride; stride /= 2)
#pragma unroll
                for (int run = 0; run < MERGE_WAYS; ++run) {
                    const int candidate = smaller_counts[run] + stride;
                    const int probe = group_start + run * run_length + candidate - 1;
                    if (candidate <= run_length && probe < count && is_less(input[probe], entry))
                        smaller_counts[run] = candidate;
                }
            rank = group_start;
#pragma unroll
            for (int run = 0; run < MERGE_WAYS; ++run) rank += smaller_counts[run];
        }
        output[rank] = entry;
        const bool is_last_pass = MERGE_WAYS * run_length >= m.capacity;
        if (is_last_pass) m.index_by_row[rank] = entry.index;
    }
}
