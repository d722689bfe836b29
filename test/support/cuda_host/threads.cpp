// Runs a grid on one host thread, one block at a time, with a fiber per CUDA thread.
//
// A warp runs to the next barrier before another warp starts, which is the order most likely to expose a missing
// __syncthreads. A non-zero seed shuffles the blocks, warps and lanes. Divergence at a warp intrinsic or at a barrier
// is an error.
#include <ucontext.h>

#include "shim.h"

Index threadIdx, blockIdx, gridDim;

namespace {
constexpr int MAX_THREAD_COUNT = 256;
constexpr int MAX_BLOCK_COUNT = 4096;
constexpr int STACK_BYTES = 32768 + 320;

struct Fiber {
    void* jump_buffer[5];
    WaitReason wait_reason;
    unsigned value;
} fibers[MAX_THREAD_COUNT];
alignas(64) char stacks[MAX_THREAD_COUNT][STACK_BYTES];
void* scheduler_jump_buffer[5];
void (*kernel_body)();
unsigned lane_values[BALLOT_SLOT + 1];
unsigned random_state;
int barrier_predicate_count;
size_t warp_operation_count;
bool are_fibers_started;
bool has_partial_mask;

// swapcontext would make a system call at each switch.
__attribute__((noipa)) void restore_context(void** target) { __builtin_longjmp(target, 1); }
__attribute__((noipa)) void switch_context(void** current, void** target) {
    if (!__builtin_setjmp(current)) restore_context(target);
}

void suspend_fiber(WaitReason reason, unsigned value) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.wait_reason = reason;
    fiber.value = value;
    switch_context(fiber.jump_buffer, scheduler_jump_buffer);
}

void run_fiber() {
    for (;;) {
        suspend_fiber(FINISHED, 0);
        kernel_body();
    }
}

__attribute__((noipa)) void start_fiber(int thread_index) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[thread_index];
    context.uc_stack.ss_size = STACK_BYTES;
    threadIdx.x = thread_index;
    makecontext(&context, run_fiber, 0);
    if (!__builtin_setjmp(scheduler_jump_buffer)) setcontext(&context);
}

// A Fisher-Yates shuffle of 0 to count - 1, or the identity if random_state is 0.
void generate_permutation(int* order, int count) {
    for (int i = 0; i < count; ++i) {
        random_state *= 747796405u;
        const int j = random_state ? (random_state >> 12) % (i + 1) : i;
        order[i] = order[j];
        order[j] = i;
    }
}

// Returns BARRIER, FINISHED or DIVERGED.
WaitReason run_warp(int first_thread) {
    int lanes[32];
    generate_permutation(lanes, 32);
    for (;;) {
        for (int lane : lanes) {
            threadIdx.x = first_thread + lane;
            switch_context(scheduler_jump_buffer, fibers[threadIdx.x].jump_buffer);
        }
        const WaitReason reason = fibers[first_thread].wait_reason;
        lane_values[MINIMUM_SLOT] = ~0u;
        lane_values[BALLOT_SLOT] = 0;
        for (int lane = 0; lane < 32; ++lane) {
            const Fiber& fiber = fibers[first_thread + lane];
            if (fiber.wait_reason != reason) return DIVERGED;
            lane_values[lane] = fiber.value;
            lane_values[MINIMUM_SLOT] = min(lane_values[MINIMUM_SLOT], fiber.value);
            lane_values[BALLOT_SLOT] |= unsigned(fiber.value != 0) << lane;
        }
        if (reason == BARRIER || reason == FINISHED) return reason;
        ++warp_operation_count;
    }
}

// Returns an error message, or null.
const char* run_block(int warp_count) {
    int warps[MAX_THREAD_COUNT / 32];
    for (;;) {
        int waiting_count = 0;
        int predicate_count = 0;
        generate_permutation(warps, warp_count);
        for (int i = 0; i < warp_count; ++i) {
            const WaitReason reason = run_warp(32 * warps[i]);
            if (reason == DIVERGED || has_partial_mask) return "the lanes of a warp diverged at an intrinsic";
            waiting_count += reason == BARRIER;
            predicate_count += __popc(lane_values[BALLOT_SLOT]);
        }
        if (waiting_count == 0) return nullptr;
        if (waiting_count != warp_count) return "some warps finished without reaching a barrier";
        barrier_predicate_count = predicate_count;
    }
}
}  // namespace

const unsigned* exchange_lane_values(unsigned mask, unsigned value, WaitReason reason) {
    has_partial_mask |= mask != ~0u;
    suspend_fiber(reason, value);
    return lane_values;
}

int __syncthreads_count(int predicate) {
    suspend_fiber(BARRIER, predicate);
    return barrier_predicate_count;
}

const char* run_grid(void (*body)(), int block_count, int thread_count, unsigned shuffle_seed) {
    if (block_count < 1 || block_count > MAX_BLOCK_COUNT) return "block_count is out of range";
    if (thread_count > MAX_THREAD_COUNT || thread_count % 32) return "thread_count is too large or not whole warps";
    if (!are_fibers_started)
        for (int thread_index = 0; thread_index < MAX_THREAD_COUNT; ++thread_index) start_fiber(thread_index);
    are_fibers_started = true;
    has_partial_mask = false;
    kernel_body = body;
    gridDim.x = block_count;
    random_state = shuffle_seed ? 2 * shuffle_seed + 1 : 0;
    static int blocks[MAX_BLOCK_COUNT];
    generate_permutation(blocks, block_count);
    for (int i = 0; i < block_count; ++i) {
        blockIdx.x = blocks[i];
        if (const char* error = run_block(thread_count / 32)) {
            are_fibers_started = false;
            return error;
        }
    }
    return nullptr;
}

extern "C" __attribute__((visibility("default"))) size_t pop_warp_operation_count() {
    return replace_value(&warp_operation_count, size_t(0));
}

#ifdef COUNT_TRAFFIC
// With -fsanitize=kernel-address, g++ calls the hooks below at each access. They count the distinct 32-byte sectors of
// device memory that a launch reads and writes. All other memory that a kernel accesses is inside this library.
extern "C" char __ehdr_start[], _end[];

namespace {
constexpr size_t SLOT_COUNT = 1 << 24;
size_t access_tags[2][SLOT_COUNT];
size_t sector_counts[2];
size_t launch_serial = 1;

void record_access(int is_write, const char* address) {
    if (address >= __ehdr_start && address < _end) return;
    const size_t sector = size_t(address) / 32;
    const size_t tag = sector << 16 | launch_serial % 65536;
    sector_counts[is_write] += replace_value(&access_tags[is_write][sector % SLOT_COUNT], tag) != tag;
}
}  // namespace

#define DEFINE_HOOKS(size) \
    extern "C" void __asan_load##size##_noabort(const char* address) { record_access(0, address); } \
    extern "C" void __asan_store##size##_noabort(const char* address) { record_access(1, address); }
DEFINE_HOOKS(1) DEFINE_HOOKS(2) DEFINE_HOOKS(4) DEFINE_HOOKS(8) DEFINE_HOOKS(16) DEFINE_HOOKS(N)

// Stores the bytes read and the bytes written since the previous call.
extern "C" __attribute__((visibility("default"))) void pop_traffic_counts(size_t* byte_counts) {
    for (int i = 0; i < 2; ++i) byte_counts[i] = 32 * replace_value(sector_counts + i, size_t(0));
    ++launch_serial;
}
#endif
