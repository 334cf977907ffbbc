// DLPack in both directions, with the streams that nanobind leaves out.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "python/src/arrays.h"

namespace replayring::python {

// Where a capsule's GPU memory is in use.
struct Producer {
  GpuStream stream = nullptr;
  bool frees_in_order = false;  // If not, the memory is held until the stream has caught up.
};

// Nothing if the capsule's device or dtype is not supported, or it may not be written and has to be.
std::optional<Array> FromDLPack(nb::handle capsule, Access access, const Producer& producer);

// Lets go of the GPU inputs whose streams have caught up.
void ReleaseFinishedInputs();

// DLPack's number for a CUDA stream.
GpuStream ToStream(intptr_t number);

// An array on a GPU, as Python holds it.
struct GpuMemory {
  // It forgets the stream of an `out` array, which may be gone by now. The array's block knows when it was filled.
  explicit GpuMemory(const Array& source);

  Array array;
};

void BindGpuMemory(nb::module_& module);

}  // namespace replayring::python
