// Included ahead of each of nerfacc 0.5.2's CUDA files, so that they compile unedited with C++20 and CUDA 13.
#pragma once

// nerfacc's global `lerp` collides with the one that C++20's <math.h> declares. Let the standard's in, then rename.
#include <cmath>
#include <math.h>
#include <torch/extension.h>
#define lerp nerfacc_lerp

#if __CUDACC_VER_MAJOR__ >= 13
// nerfacc's scans compare keys with this functor, which CUDA 13 removed.
#include <cuda/std/functional>
namespace cub {
using Equality = ::cuda::std::equal_to<>;
}
#endif
