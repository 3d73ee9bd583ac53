// As much of CUDA as the files that we build of gsplat and nerfacc use, for the host. Their tensors are the CPU's.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <math.h>
#include <numeric>

#include <ATen/Dispatch.h>
#include <ATen/NumericUtils.h>
#include <glm/glm.hpp>
#include <glm/gtc/type_ptr.hpp>
#include <torch/csrc/utils/pybind.h>
#include <torch/extension.h>

#include "fibres.h"

// The tests read the count, and set the others to make a faulty GPU.
extern "C" {
int launches = 0, loses_atomic_sums = 0, skips_barriers = 0;
}

#define __CUDACC__
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
// Blocks run one after another, so one copy serves all. Unlike `static`, this may follow `extern`.
#define __shared__ __thread
#define is_cuda is_cpu

// Types and arithmetic. CUDA's min and max drop a NaN, and its casts saturate.

#define VECTOR(name, T, n, ...)                                                                  \
    struct name##n { T __VA_ARGS__; };                                                           \
    template <class... Values> name##n make_##name##n(Values... values) { return {T(values)...}; }
#define VECTORS(name, T) VECTOR(name, T, 2, x, y) VECTOR(name, T, 4, x, y, z, w)
VECTORS(float, float) VECTORS(int, int) VECTORS(uint, unsigned)
VECTOR(float, float, 3, x, y, z) VECTOR(int, int, 3, x, y, z)
inline uint3 make_uint3(unsigned x, unsigned y, unsigned z) { return {x, y, z}; }
struct __half;
struct __nv_bfloat16;

#define EXTREMES(Result, A, B)                                                                   \
    inline Result min(A a, B b) { return std::min<Result>(a, b); }                               \
    inline Result max(A a, B b) { return std::max<Result>(a, b); }
EXTREMES(int, int, int) EXTREMES(unsigned, unsigned, unsigned) EXTREMES(unsigned, int, unsigned)
EXTREMES(unsigned, unsigned, int)
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
#define __expf expf
template <class T> T saturated(double x) {
    return x != x ? 0 : T(std::clamp<double>(x, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

// Threads that work together.

template <class T> void gpuAtomicAdd(T *at, T value) { *at = loses_atomic_sums ? value : *at + value; }
inline int __syncthreads_count(bool vote) { return fibres::barrier(vote); }
inline void __syncthreads() { if (!skips_barriers) fibres::barrier(false); }

namespace cooperative_groups {
using fibres::self, fibres::Thread, fibres::Value;

struct Grid {
    unsigned thread_rank() const { return blockIdx.x * blockDim.x + threadIdx.x; }
};
struct Block {
    uint3 group_index() const { return blockIdx; }
    uint3 thread_index() const { return threadIdx; }
    unsigned thread_rank() const { return self->rank; }
    unsigned size() const { return blockDim.x * blockDim.y * blockDim.z; }
    void sync() const { __syncthreads(); }
};
template <class T> using plus = std::plus<T>;
template <class T> struct greater {
    T operator()(T a, T b) const { return std::max(a, b); }
};

template <class Group, class T, class Operation> T reduce(const Group &group, T value, Operation) {
    const auto combine = [](Thread *warp, unsigned lanes) {
        T total = std::bit_cast<T>(warp[__builtin_ctz(lanes)].value);
        EACH_LANE(lane, lanes & (lanes - 1)) total = Operation()(total, std::bit_cast<T>(warp[lane].value));
        EACH_LANE(lane, lanes) warp[lane].value = std::bit_cast<Value>(total);
    };
    return std::bit_cast<T>(fibres::exchange(group.lanes, std::bit_cast<Value>(value), combine));
}

struct Lanes {
    unsigned lanes = ~0u;
    unsigned thread_rank() const { return __builtin_popcount(lanes & ((1u << self->rank % fibres::WARP) - 1)); }
    bool any(bool vote) const { return reduce(*this, int(vote), greater<int>()); }
};
template <unsigned size> requires(size == fibres::WARP) using thread_block_tile = Lanes;

inline Grid this_grid() { return {}; }
inline Block this_thread_block() { return {}; }
template <unsigned size> thread_block_tile<size> tiled_partition(Block) { return {}; }
inline Lanes labeled_partition(Lanes group, int label) {
    const auto match = [](Thread *warp, unsigned lanes) {
        unsigned alike[fibres::WARP] = {};
        EACH_LANE(lane, lanes) {
            EACH_LANE(other, lanes) alike[lane] |= unsigned(warp[other].value.whole == warp[lane].value.whole) << other;
        }
        EACH_LANE(lane, lanes) warp[lane].value.whole = alike[lane];
    };
    return {unsigned(fibres::exchange(group.lanes, {.whole = label}, match).whole)};
}
} // namespace cooperative_groups

// Launching.

constexpr size_t SHARED_BYTES = 48 * 1024;
namespace gsplat {
__thread int s[SHARED_BYTES / sizeof(int)];
}

// `kernel<<<grid, block>>>(arguments)` is rewritten as `launcher(kernel, grid, block)(arguments)`.
template <class Kernel> auto launcher(Kernel kernel, dim3 grid, dim3 block, size_t shared_bytes = 0, int stream = 0) {
    return [=](auto... arguments) {
        const std::function<void()> body = [&] { kernel(arguments...); };
        launches++, gridDim = grid, blockDim = block;
        for (unsigned index = 0; index < grid.x * grid.y * grid.z; index++) {
            blockIdx = {index % grid.x, index / grid.x % grid.y, index / (grid.x * grid.y)};
            memset(gsplat::s, 0xff, shared_bytes); // NaN
            fibres::run_block(body);
        }
    };
}

enum { cudaSuccess, cudaFuncAttributeMaxDynamicSharedMemorySize };
template <class Kernel> int cudaFuncSetAttribute(Kernel, int, size_t bytes) { return bytes > SHARED_BYTES; }
inline int cudaGetLastError() { return cudaSuccess; }

namespace c10::cuda {
using CUDAStream = int;
inline CUDAStream getCurrentCUDAStream() { return 0; }
using OptionalCUDAGuard = c10::OptionalDeviceGuard;
namespace CUDACachingAllocator {
inline Allocator *get() { return GetAllocator(kCPU); }
}
} // namespace c10::cuda

// What the libraries take from NVIDIA's Thrust and CUB.

namespace thrust {
using std::make_reverse_iterator;
}

namespace cub {
template <class T> struct DoubleBuffer {
    T *buffers[2];
    int selector = 0;
    DoubleBuffer(T *current, T *other) : buffers{current, other} {}
};

// A radix sort is stable, and looks only at the given bits. Without storage, a call only asks how much it needs.
struct DeviceRadixSort {
    static void SortPairs(void *storage, size_t &bytes, int64_t *keys, int64_t *sorted_keys, int32_t *values,
                          int32_t *sorted_values, int64_t count, int low, int high, int stream) {
        bytes = count * sizeof(int64_t);
        if (!storage) return;
        const auto bits = [&](int64_t row) { return uint64_t(keys[row]) << (64 - high) >> (64 - high + low); };
        int64_t *order = static_cast<int64_t *>(storage);
        std::iota(order, order + count, 0);
        std::stable_sort(order, order + count, [&](int64_t a, int64_t b) { return bits(a) < bits(b); });
        for (int64_t row = 0; row < count; row++)
            sorted_keys[row] = keys[order[row]], sorted_values[row] = values[order[row]];
        launches++;
    }
    static void SortPairs(void *storage, size_t &bytes, DoubleBuffer<int64_t> &keys, DoubleBuffer<int32_t> &values,
                          int64_t count, int low, int high, int stream) {
        SortPairs(storage, bytes, keys.buffers[0], keys.buffers[1], values.buffers[0], values.buffers[1], count, low,
                  high, stream);
        keys.selector = values.selector = storage != nullptr;
    }
};
} // namespace cub

// What would be a stray read or a hang on a GPU is an error here.

inline int64_t within(int64_t index, int64_t size) {
    if (index < 0 || index >= size) throw std::out_of_range("read out of bounds");
    return index;
}
inline bool not_stuck() {
    if (++fibres::self->turns > 1L << 25) throw std::runtime_error("would never return");
    return true;
}
