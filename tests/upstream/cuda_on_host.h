// The little of CUDA and torch that nerfacc's traversal and gsplat's projection need, to run a thread at a time.
#include <cmath>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <utility>

#include <glm/glm.hpp>
#include <glm/gtc/type_ptr.hpp>

#define __CUDACC__
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define GSPLAT_PRAGMA_UNROLL

#define VECTORS(name, T)                                            \
    struct name##2 { T x, y; };                                     \
    struct name##3 { T x, y, z; };                                  \
    struct name##4 { T x, y, z, w; };                               \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }      \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(int, int)
VECTORS(uint, unsigned)

static uint3 threadIdx, blockIdx, blockDim{1, 1, 1}, gridDim;

// CUDA's own drop a NaN, and its casts saturate.
using std::abs, std::ceil, std::sqrt;
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a > b ? a : b; }
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline int32_t saturated(float x) { return x != x ? 0 : x >= 2147483648.0f ? INT32_MAX : int32_t(x); }
template <class T> void gpuAtomicAdd(T *at, T value) { *at += value; }

// Every group holds one thread, so a sum over it is that thread's own value.
namespace cooperative_groups {
struct Group { unsigned rank; unsigned thread_rank() const { return rank; } };
template <class T> struct plus {};
template <class T> struct greater {};
inline Group this_grid() { return {blockIdx.x}; }
inline Group this_thread_block() { return {0}; }
template <int size> Group tiled_partition(Group) { return {0}; }
inline Group labeled_partition(Group, unsigned) { return {0}; }
template <class T, class Op> T reduce(Group, T value, Op) { return value; }
}

// Named by the headers, and never used.
struct __half;
struct __nv_bfloat16;
namespace c10 { struct Half; struct BFloat16; }
struct Unused { template <class T> T *data_ptr(); bool defined(); int dim(), numel(), size(int); };
struct RaySegmentsSpec { Unused vals, chunk_starts, chunk_cnts, ray_indices, is_left, is_right; };
struct MultiScaleGridSpec { Unused data, occupied, base_aabb; };
struct RaysSpec { Unused origins, dirs; };
namespace gsplat { enum CameraModelType { PINHOLE, ORTHO, FISHEYE }; }

// What would be a stray read or a hang on a GPU is an error here.
struct Checked {
    bool *values;
    int64_t size;
    bool operator[](int64_t at) const {
        if (at < 0 || at >= size) throw std::out_of_range("read out of bounds");
        return values[at];
    }
};
static long turns;
inline bool not_stuck() {
    if (++turns > 1L << 25) throw std::runtime_error("would never return");
    return true;
}

// `arguments` points to each of the kernel's arguments. The result is the error, if there was one.
template <class... Types, size_t... positions>
void call(void (*kernel)(Types...), void **arguments, std::index_sequence<positions...>) {
    kernel(*static_cast<Types *>(arguments[positions])...);
}
template <class... Types> const char *run(void (*kernel)(Types...), unsigned threads, void **arguments) {
    static char message[64];
    try {
        for (gridDim.x = threads, blockIdx.x = 0; blockIdx.x < threads; blockIdx.x++) {
            turns = 0;
            call(kernel, arguments, std::index_sequence_for<Types...>{});
        }
    } catch (const std::exception &error) {
        return strncpy(message, error.what(), sizeof message - 1);
    }
    return nullptr;
}
#define EXPORT(name, kernel) \
    extern "C" const char *name(unsigned threads, void **arguments) { return run(kernel, threads, arguments); }
