// Offers those calls under the names that gsplat's Python layer asks for.
#include <torch/csrc/utils/pybind.h>

#include "bindings.h"

PYBIND11_MODULE(fsnerf_gsplat, module) {
    // Local, since gsplat's own build may register the same type in this process.
    pybind11::enum_<gsplat::CameraModelType>(module, "CameraModelType", pybind11::module_local())
        .value("PINHOLE", gsplat::PINHOLE)
        .export_values();
#define OFFER(name) module.def(#name, &gsplat::name##_tensor)
    OFFER(compute_sh_bwd);
    OFFER(compute_sh_fwd);
    OFFER(fully_fused_projection_bwd);
    OFFER(fully_fused_projection_fwd);
    OFFER(isect_offset_encode);
    OFFER(isect_tiles);
    OFFER(rasterize_to_pixels_bwd);
    OFFER(rasterize_to_pixels_fwd);
#undef OFFER
}
