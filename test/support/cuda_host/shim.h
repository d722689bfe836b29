// The subset of CUDA C++ that the kernels use, so that g++ compiles their source unchanged. See threads.cpp.
#pragma once
#include <math.h>
#include <string.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(thread_count)
#define __shared__ static
#ifndef __CUDA_ARCH__
#define __CUDA_ARCH__ 870
#endif

struct Index { unsigned x; };
extern Index threadIdx, blockIdx, gridDim;

enum WaitReason { BARRIER = -1, FINISHED, SHUFFLE, SHUFFLE_XOR, SHUFFLE_UP, REDUCE_MIN, BALLOT, DIVERGED };
// `exchange_lane_values` returns the 32 lanes' values, followed by their minimum and their ballot.
constexpr int MINIMUM_SLOT = 32;
constexpr int BALLOT_SLOT = 33;

// These return when every thread of the warp, or of the block, has called them.
const unsigned* exchange_lane_values(unsigned mask, unsigned value, WaitReason reason);
int __syncthreads_count(int predicate);
inline void __syncthreads() { __syncthreads_count(0); }
const char* run_grid(void (*body)(), int block_count, int thread_count, unsigned shuffle_seed);

struct alignas(8) float2 { float x, y; };
struct float3 { float x, y, z; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float3 make_float3(float x, float y, float z) { return {x, y, z}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }

template <class T> T replace_value(T* address, T value) {
    const T previous = *address;
    *address = value;
    return previous;
}
template <class T> T atomicAdd(T* address, T value) { return replace_value(address, *address + value); }
template <class T> T atomicMin(T* address, T value) { return replace_value(address, min(*address, value)); }
template <class T> T atomicMax(T* address, T value) { return replace_value(address, max(*address, value)); }

template <class T> T read_lane(unsigned mask, T value, unsigned lane, WaitReason reason) {
    const unsigned* lane_values = exchange_lane_values(mask, __builtin_bit_cast(unsigned, value), reason);
    return __builtin_bit_cast(T, lane_values[lane % 32]);
}
template <class T> T __shfl_sync(unsigned mask, T value, int lane) { return read_lane(mask, value, lane, SHUFFLE); }
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits) {
    return read_lane(mask, value, threadIdx.x ^ bits, SHUFFLE_XOR);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta) {
    return read_lane(mask, value, threadIdx.x % 32 < delta ? threadIdx.x : threadIdx.x - delta, SHUFFLE_UP);
}
inline unsigned __reduce_min_sync(unsigned mask, unsigned value) {
    return exchange_lane_values(mask, value, REDUCE_MIN)[MINIMUM_SLOT];
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
    return exchange_lane_values(mask, predicate, BALLOT)[BALLOT_SLOT];
}

// Unpacks a launch's arguments as the driver does, and rejects a buffer of the wrong size.
template <class A>
const char* launch_kernel(
    void (*kernel)(A), const char* bytes, size_t size, int block_count, int thread_count, unsigned seed) {
    static void (*current_kernel)(A);
    static A a;
    if (size != sizeof a) return "the argument buffer's size differs from that of the kernel's parameters";
    current_kernel = kernel;
    memcpy(&a, bytes, sizeof a);
    return run_grid([] { current_kernel(a); }, block_count, thread_count, seed);
}

template <class A, class B>
const char* launch_kernel(
    void (*kernel)(A, B), const char* bytes, size_t size, int block_count, int thread_count, unsigned seed) {
    static void (*current_kernel)(A, B);
    static A a;
    static B b;
    if (size != sizeof a + sizeof b || sizeof a % alignof(B))
        return "the argument buffer's size differs from that of the kernel's parameters";
    current_kernel = kernel;
    memcpy(&a, bytes, sizeof a);
    memcpy(&b, bytes + sizeof a, sizeof b);
    return run_grid([] { current_kernel(a, b); }, block_count, thread_count, seed);
}

#define EXPORT_KERNEL(kernel) \
    extern "C" __attribute__((visibility("default"))) const char* launch_##kernel( \
        const char* bytes, size_t size, int block_count, int thread_count, unsigned seed) { \
        return launch_kernel(kernel, bytes, size, block_count, thread_count, seed); \
    }
