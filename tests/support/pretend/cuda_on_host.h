// Lets g++ compile a CUDA kernel, and runs it on the CPU.
// Each load through an intrinsic, and each store of a uint1, is counted against the argument that it falls
// in. One that falls in none, or is misaligned, is left out and counted as a fault.
#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <ucontext.h>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local  // each block runs on one thread of the host
#define __ldcg __ldg
#define __ldcs __ldg
#define fminf __builtin_fminf
#define fmaxf __builtin_fmaxf

struct Buffer { unsigned long long start, size, loaded, stored; };
static Buffer* buffers;
static int buffer_count;
static std::atomic<int> faults;
static thread_local struct { unsigned x; } blockIdx, threadIdx;

template <typename T> T atomicAdd(T* to, T value) { return __atomic_fetch_add(to, value, __ATOMIC_SEQ_CST); }

static bool touch(const void* pointer, unsigned long long size, unsigned long long Buffer::*counter) {
    const auto address = (unsigned long long)pointer;
    for (Buffer* b = buffers; b < buffers + buffer_count && address % size == 0; b++)
        if (b->start <= address && address + size <= b->start + b->size) return atomicAdd(&(b->*counter), size), true;
    return faults++, false;
}

struct int4 { int x, y, z, w; };
struct float3 { float x, y, z; };
struct float4 { float x, y, z, w; };
struct uint1 {
    unsigned x;
    void operator=(const uint1& from) {
        if (touch(this, 4, &Buffer::stored)) x = from.x;
    }
};

template <typename T> T __ldg(const T* from) { return touch(from, sizeof(T), &Buffer::loaded) ? *from : T{}; }
static float __fmul_rn(float a, float b) { return a * b; }
static float __fadd_rn(float a, float b) { return a + b; }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
static void __threadfence() { std::atomic_thread_fence(std::memory_order_seq_cst); }
static void __nanosleep(int) { std::this_thread::yield(); }

// A block's threads are coroutines, and each runs up to its next barrier in turn.
static thread_local ucontext_t scheduler, *current;
static std::function<void()> body;
static void __syncthreads() { swapcontext(current, &scheduler); }

static float __shfl_xor_sync(unsigned, float value, int distance) {
    __shared__ float offered[1024];
    offered[threadIdx.x] = value;
    __syncthreads();
    value = offered[threadIdx.x ^ distance];
    __syncthreads();
    return value;
}

static void run_together(unsigned threads) {
    struct Coroutine { ucontext_t context; char stack[1 << 15]; };
    const std::unique_ptr<Coroutine[]> all(new Coroutine[threads]);
    static thread_local unsigned ended;
    for (Coroutine* c = all.get(); c < all.get() + threads; c++) {
        getcontext(&c->context);
        c->context.uc_stack = {c->stack, 0, sizeof c->stack}, c->context.uc_link = &scheduler;
        makecontext(&c->context, [] { body(), ended++; }, 0);
    }
    for (ended = 0; !ended;)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
            swapcontext(&scheduler, current = &all[threadIdx.x].context);
    if (ended != threads) faults++;  // some wait at a barrier that the others never reached
}

template <typename... Parameters, std::size_t... I>
void call(void (*kernel)(Parameters...), std::index_sequence<I...>) {
    kernel((Parameters)buffers[I].start...);
}

// Runs the blocks from `first` up to `stop`, and returns the number of faults. They start in order, `resident`
// at a time. With 0, the kernel must have no barrier, and its threads run one after another.
template <typename... Parameters>
int run_blocks(
    void (*kernel)(Parameters...), Buffer* given, unsigned first, unsigned stop, unsigned threads, int resident
) {
    buffers = given, buffer_count = sizeof...(Parameters), faults = 0;
    body = [=] { call(kernel, std::index_sequence_for<Parameters...>{}); };
    for (blockIdx.x = first; !resident && blockIdx.x < stop; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) body();
    std::atomic<unsigned> next = first;
    std::vector<std::thread> places;
    while (places.size() < resident && places.size() < stop - first)
        places.emplace_back([&] { while ((blockIdx.x = next++) < stop) run_together(threads); });
    for (std::thread& place : places) place.join();
    return faults;
}

template <typename... Parameters>
int count_parameters(void (*)(Parameters...)) { return sizeof...(Parameters); }
