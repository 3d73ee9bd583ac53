// Offers those calls under the names that nerfacc's Python layer asks for.
#include <torch/csrc/utils/pybind.h>

#include "include/data_spec.hpp"

using torch::Tensor;

// nerfacc has no header for these.
Tensor exclusive_sum(Tensor, Tensor, Tensor, bool, bool);
std::vector<Tensor> ray_aabb_intersect(Tensor, Tensor, Tensor, float, float, float);
std::vector<RaySegmentsSpec>
traverse_grids(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, float, float, bool, bool);

PYBIND11_MODULE(fsnerf_nerfacc, module) {
    module.def("exclusive_sum", &exclusive_sum);
    module.def("ray_aabb_intersect", &ray_aabb_intersect);
    module.def("traverse_grids", &traverse_grids);
    // Local, since nerfacc's own build may register the same type in this process.
    pybind11::class_<RaySegmentsSpec> segments(module, "RaySegmentsSpec", pybind11::module_local());
#define OFFER(field) segments.def_readonly(#field, &RaySegmentsSpec::field)
    OFFER(chunk_cnts);
    OFFER(chunk_starts);
    OFFER(is_left);
    OFFER(is_right);
    OFFER(ray_indices);
    OFFER(vals);
#undef OFFER
}
