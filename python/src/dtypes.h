// Dtypes as DLPack names them.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>

#include "core/base/dtypes.h"

namespace replayring::python {

using Code = nanobind::dlpack::dtype_code;

constexpr Code CodeOf(DType dtype) {
  if (IsFloat(dtype)) return dtype == DType::kBFloat16 ? Code::Bfloat : Code::Float;
  return dtype == DType::kBool ? Code::Bool : IsSigned(dtype) ? Code::Int : Code::UInt;
}

constexpr std::optional<DType> FindDType(Code code, int64_t size) {
  for (int i = 0; i < kNumDTypes; ++i) {
    if (const auto dtype = static_cast<DType>(i); CodeOf(dtype) == code && ElementBytes(dtype) == size) return dtype;
  }
  return std::nullopt;
}

}  // namespace replayring::python
