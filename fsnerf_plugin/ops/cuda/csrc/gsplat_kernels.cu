// The files of gsplat 1.4.0 that we call, unedited. As one unit, they pay for the headers once.
#include <cub/device/device_radix_sort.cuh>

#include "bindings.h"

// gsplat's rasterisers switch over 19 channel counts, and compile a kernel for each. Specialising the launchers first
// leaves only 4, for colour and depth, and 3, which splatfacto needs for the race in scripts/gpu-check.
namespace gsplat {

using Given = const torch::Tensor &;
using Optional = const at::optional<torch::Tensor> &;
using Image = std::tuple<torch::Tensor, torch::Tensor, torch::Tensor>;
using Gradients = std::tuple<torch::Tensor, torch::Tensor, torch::Tensor, torch::Tensor, torch::Tensor>;
#define FORWARD Given, Given, Given, Given, Optional, Optional, uint32_t, uint32_t, uint32_t, Given, Given
#define BACKWARD FORWARD, Given, Given, Given, Given, bool

template <uint32_t> Image call_kernel_with_dim(FORWARD);
template <uint32_t> Gradients call_kernel_with_dim(BACKWARD);

#define LEAVE_OUT(channels)                                                                                            \
    template <> Image call_kernel_with_dim<channels>(FORWARD) { AT_ERROR("not built for " #channels " channels"); }   \
    template <> Gradients call_kernel_with_dim<channels>(BACKWARD) { AT_ERROR("not built for " #channels " channels"); }
LEAVE_OUT(1) LEAVE_OUT(2) LEAVE_OUT(5) LEAVE_OUT(8) LEAVE_OUT(9) LEAVE_OUT(16) LEAVE_OUT(17) LEAVE_OUT(32) LEAVE_OUT(33)
LEAVE_OUT(64) LEAVE_OUT(65) LEAVE_OUT(128) LEAVE_OUT(129) LEAVE_OUT(256) LEAVE_OUT(257) LEAVE_OUT(512) LEAVE_OUT(513)

} // namespace gsplat

#include "compute_sh_bwd.cu"
#include "compute_sh_fwd.cu"
#include "fully_fused_projection_bwd.cu"
#include "fully_fused_projection_fwd.cu"
#include "isect_tiles.cu"
#include "rasterize_to_pixels_bwd.cu"
#undef __GS__CALL_
#include "rasterize_to_pixels_fwd.cu"
