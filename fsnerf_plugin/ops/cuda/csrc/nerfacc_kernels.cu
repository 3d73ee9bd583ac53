// The files of nerfacc 0.5.2 that we call, unedited, after what they need to compile with C++20 and CUDA 13.

// nerfacc's global `lerp` collides with the one that C++20's <math.h> declares. Let the standard's in, then rename.
#include <cmath>
#include <math.h>
#include <thrust/iterator/reverse_iterator.h>
#include <torch/extension.h>
#define lerp nerfacc_lerp

// This leaves out its scans by key. We do not call them, and they need a functor that CUDA 13 removed.
#undef CUB_VERSION

#include "grid.cu"
#include "scan.cu"
