// Definitions that all kernels use. layout.py generates the structs and most constants. `m` is always the `Memory`.
//
// Counts stay on the device, so each grid has a fixed size and uses a grid-stride loop. No block waits for another,
// and no float is added atomically, so results are bit-identical for any multiprocessor count and thread order.
// Only an explicit fmaf is fused, so an expression gives the same bits in every kernel that it is inlined into.
//
// A point has three indices:
//   index      in the scan;
//   row        among the selected points, which are sorted along a Hilbert curve;
//   position   after the split, with subset A first and subset B second, each still in Hilbert order.

#define KERNEL extern "C" __global__ __launch_bounds__(BLOCK_SIZE) void
#define INLINE __device__ __forceinline__

// Grid-stride loops with one thread, one warp or one block per item.
#define FOR_EACH_THREAD(i, count) for (int i = get_thread_index(), end = (count); i < end; i += gridDim.x * BLOCK_SIZE)
#define FOR_EACH_WARP(i, count) \
    for (int i = get_thread_index() / WARP_SIZE, end = (count); i < end; i += gridDim.x * (BLOCK_SIZE / WARP_SIZE))
#define FOR_EACH_BLOCK(i, count) for (int i = blockIdx.x, end = (count); i < end; i += gridDim.x)

constexpr unsigned FULL_MASK = 0xffffffffu;
constexpr float MAX_FLOAT = 3e38f;

INLINE int get_thread_index() { return blockIdx.x * BLOCK_SIZE + threadIdx.x; }
INLINE int get_lane_index() { return threadIdx.x % WARP_SIZE; }
INLINE int ceil_divide(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }
INLINE float compute_squared_norm(float x, float y, float z) { return fmaf(x, x, fmaf(y, y, z * z)); }

INLINE float4 add_scaled_vector(float4 sum, float scale, float4 v) {
    return make_float4(
        fmaf(scale, v.x, sum.x), fmaf(scale, v.y, sum.y), fmaf(scale, v.z, sum.z), fmaf(scale, v.w, sum.w));
}

INLINE float4 scale_vector(float scale, float4 v) {
    return make_float4(scale * v.x, scale * v.y, scale * v.z, scale * v.w);
}

// An order-preserving map from floats to unsigned integers, for integer minima.
INLINE unsigned encode_sort_key(float value) {
    const unsigned bits = __float_as_uint(value + 0.0f);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

INLINE float decode_sort_key(unsigned key) { return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key); }

INLINE unsigned compute_warp_min(unsigned value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(FULL_MASK, value);
#else
    for (int step = WARP_SIZE / 2; step; step /= 2) value = min(value, __shfl_xor_sync(FULL_MASK, value, step));
    return value;
#endif
}

template <class T> INLINE T compute_warp_sum(T value) {
    for (int step = WARP_SIZE / 2; step; step /= 2) value += __shfl_xor_sync(FULL_MASK, value, step);
    return value;
}

// The upload is a Header, a View per camera, a Segment per LiDAR, and the arrays at the offsets that they specify.
INLINE const Header& get_header(const Memory& m) { return *(const Header*)m.upload; }

INLINE const View& get_view(const Memory& m, int view_index) {
    return ((const View*)(m.upload + sizeof(Header)))[view_index];
}

INLINE const Segment& get_segment(const Memory& m, int segment) {
    return ((const Segment*)&get_view(m, get_header(m).view_count))[segment];
}

INLINE float3 get_scan_point(const Memory& m, int index) {
    const float* xyz = (const float*)(m.upload + get_header(m).xyz_offset) + 3 * index;
    return make_float3(xyz[0], xyz[1], xyz[2]);
}

INLINE float compute_l1_norm(float3 p) { return fabsf(p.x) + fabsf(p.y) + fabsf(p.z); }
INLINE bool is_return(float3 p) { return 0 < compute_l1_norm(p) && compute_l1_norm(p) < MAX_RANGE_M; }

// A point's row of a score table, with a float per class of the model card, or null.
INLINE const float* get_table_scores(const Memory& m, int table, int index) {
    const unsigned char* buffer = (const unsigned char*)m.parameters->tables_address;
    const Table& offsets = ((const Table*)buffer)[table];
    const int row = ((const int*)(buffer + offsets.point_rows_offset))[index];
    return row < 0 ? nullptr : (const float*)(buffer + offsets.scores_offset) + size_t(row) * CHANNEL_COUNT;
}

// The download is a Status, a float confidence per point of the scan, and then four arrays of a byte per point: the
// labels, and the fields of `Observations`.
INLINE Status& get_status(const Memory& m) { return *(Status*)m.download; }

INLINE void write_label(const Memory& m, int index, int label, float confidence) {
    float* confidences = (float*)(m.download + sizeof(Status));
    unsigned char* labels = (unsigned char*)(confidences + get_header(m).point_count);
    confidences[index] = confidence;
    labels[index] = label;
}

INLINE void write_observation(const Memory& m, int index, int label, int percent, bool is_on_ground) {
    const size_t point_count = get_header(m).point_count;
    unsigned char* fields = m.download + sizeof(Status) + 5 * point_count;
    fields[index] = label;
    fields[point_count + index] = percent;
    fields[2 * point_count + index] = is_on_ground;
}

constexpr int QUAD_COUNT = (CLASS_COUNT + 3) / 4;
constexpr int UNROLL_FACTOR = CLASS_COUNT <= 32 ? 4 * QUAD_COUNT : 1;
#define FOR_EACH_CLASS(c) _Pragma("unroll UNROLL_FACTOR") for (int c = 0; c < CLASS_COUNT; ++c)
#define FOR_EACH_QUAD(q) _Pragma("unroll UNROLL_FACTOR") for (int q = 0; q < QUAD_COUNT; ++q)

// One float32 per class that a point can have, stored as QUAD_COUNT zero-padded float4. Up to 32 classes, the loops
// are unrolled and the values stay in registers. With more, they spill to local memory, which is slower.
struct Scores {
    float values[4 * QUAD_COUNT] = {};

    INLINE float4 get_quad(int q) const {
        return make_float4(values[4 * q], values[4 * q + 1], values[4 * q + 2], values[4 * q + 3]);
    }

    INLINE void add_row(float scale, const float4* table, int row) {
        FOR_EACH_QUAD(q) {
            const float4 sum = add_scaled_vector(get_quad(q), scale, table[row * QUAD_COUNT + q]);
            values[4 * q] = sum.x;
            values[4 * q + 1] = sum.y;
            values[4 * q + 2] = sum.z;
            values[4 * q + 3] = sum.w;
        }
    }

    INLINE void store_row(float4* table, int row) const { FOR_EACH_QUAD(q) table[row * QUAD_COUNT + q] = get_quad(q); }

    INLINE float compute_sum() const {
        float sum = 0;
        FOR_EACH_CLASS(c) sum += values[c];
        return sum;
    }

    // The first class with the maximum value.
    INLINE int find_argmax(float& max_value) const {
        int argmax = 0;
        max_value = values[0];
        FOR_EACH_CLASS(c) {
            if (values[c] > max_value) {
                max_value = values[c];
                argmax = c;
            }
        }
        return argmax;
    }
};

// The parameters are a launch argument, so they change in stream order and no CUDA graph contains them.
KERNEL store_parameters(const Memory m, const Parameters parameters) {
    if (get_thread_index() == 0) *m.parameters = parameters;
}
