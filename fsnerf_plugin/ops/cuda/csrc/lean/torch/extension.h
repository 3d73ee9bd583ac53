// Found ahead of torch's header of this name, which declares every operator and module, and takes nvcc minutes to read.
// This has only what the files that we build use.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/DeviceGuard.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cumsum.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/sort.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/cuda/CUDACachingAllocator.h>

namespace torch {
using namespace at;
constexpr auto kFloat32 = at::kFloat;
constexpr auto kInt32 = at::kInt;
constexpr auto kInt64 = at::kLong;
} // namespace torch
