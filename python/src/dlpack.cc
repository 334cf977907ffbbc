#include "python/src/dlpack.h"

#include <nanobind/ndarray.h>

#include <list>
#include <memory>

#include "core/device/copy.h"
#include "core/device/cuda/arrays.h"
#include "python/src/bindings.h"
#include "python/src/dtypes.h"

namespace replayring::python {
namespace {

// The memory of callers' arrays that the GPU may still use. Never destroyed: that would be after the interpreter has
// gone.
struct InFlight {
  Mutex mutex;
  std::list<Retired> inputs ABSL_GUARDED_BY(mutex);

  static InFlight& Get() {
    static auto* const kAll = new InFlight;
    return *kAll;
  }
};

// Puts a caller's array in a block. The block collects an event for each use during the call, and keeps the memory
// until then. So nothing needs the caller's stream after the call, when it may have been destroyed.
Array HeldUntilDone(const Array& array, int index) {
  ReleaseFinishedInputs();
  const absl::StatusOr<Gpu*> gpu = Gpu::Open(index);
  if (!gpu.ok()) return array;  // The call fails in the same way, and names the argument.
  const auto keep = [](Retired memory) {
    InFlight& in_flight = InFlight::Get();
    const MutexLock lock(in_flight.mutex);
    in_flight.inputs.push_back(std::move(memory));
  };
  return std::make_shared<GpuBlock>(**gpu, Buffer(array.owner(), array.bytes()), keep)->Adopt(array);
}

template <typename... Constraints>
std::optional<Array> Import(nb::handle capsule, GpuStream stream, bool hold) {
  const auto held = std::make_shared<nb::ndarray<Constraints...>>();
  if (!nb::try_cast(capsule, *held, /*convert=*/false)) return std::nullopt;
  const auto size = static_cast<int64_t>(held->itemsize());
  const std::optional<DType> dtype = FindDType(static_cast<Code>(held->dtype().code), size);
  if (!dtype || held->dtype().lanes != 1 || held->dtype().bits % 8 != 0) return std::nullopt;
  Shape shape;
  Shape strides;
  for (size_t axis = 0; axis < held->ndim(); ++axis) {
    shape.push_back(static_cast<int64_t>(held->shape(axis)));
    strides.push_back(held->stride(axis) * size);
  }
  void* const data = const_cast<void*>(static_cast<const void*>(held->data()));
  Array array(data, *dtype, shape, strides, held);
  if (held->device_type() == nb::device::cpu::value) return array;
  if (held->device_type() != nb::device::cuda::value) return std::nullopt;
  const int gpu = held->device_id();
  return (hold ? HeldUntilDone(array, gpu) : array).OnGpu(gpu, stream);
}

// DLPack's DLManagedTensor. Unlike nanobind's, its deleter needs no GIL.
struct Managed {
  nb::dlpack::dltensor tensor;
  void* context;
  void (*deleter)(Managed*);
};

struct Exported {
  Managed managed;
  Array array;
  Shape strides;  // In elements.
};

nb::object Export(const Array& array) {
  static constexpr const char* kName = "dltensor";  // A consumer renames the capsule, and then owns the tensor.
  auto* exported = new Exported{
      {{}, nullptr, [](Managed* self) { delete static_cast<Exported*>(self->context); }}, array, array.strides()};
  const int64_t size = DTypeSize(array.dtype());
  for (int64_t& stride : exported->strides) stride /= size;
  exported->managed.context = exported;
  nb::dlpack::dltensor& tensor = exported->managed.tensor;
  tensor.data = array.bytes();
  tensor.device = {nb::device::cuda::value, array.gpu().value_or(0)};
  tensor.ndim = static_cast<int32_t>(array.rank());
  tensor.dtype = {static_cast<uint8_t>(CodeOf(array.dtype())), static_cast<uint8_t>(8 * size), 1};
  tensor.shape = const_cast<int64_t*>(exported->array.shape().data());
  tensor.strides = exported->strides.data();
  return nb::steal(PyCapsule_New(&exported->managed, kName, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kName) == 0) return;
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName));
    managed->deleter(managed);
  }));
}

}  // namespace

std::optional<Array> FromDLPack(nb::handle capsule, Access access, const Producer& producer) {
  if (access == Access::kWrite) return Import<>(capsule, producer.stream, /*hold=*/true);  // It lives on in the batch.
  return Import<nb::ro>(capsule, producer.stream, /*hold=*/!producer.frees_in_order);
}

void ReleaseFinishedInputs() {
  InFlight& in_flight = InFlight::Get();
  decltype(in_flight.inputs) finished;  // Dropped without the mutex, as that runs the producer's code.
  const MutexLock lock(in_flight.mutex);
  auto& inputs = in_flight.inputs;
  finished.splice(finished.end(), inputs, inputs.begin(), std::ranges::find_if_not(inputs, &Retired::Idle));
}

GpuStream ToStream(intptr_t number) {
  constexpr intptr_t kDefaultStream = 1;
  return number == kDefaultStream ? nullptr : reinterpret_cast<GpuStream>(number);  // NOLINT(performance-no-int-to-ptr)
}

GpuMemory::GpuMemory(const Array& source)
    : array(GpuBlock::Of(source) != nullptr ? GpuBlock::Of(source)->Adopt(source) : source) {}

void BindGpuMemory(nb::module_& module) {
  nb::class_<GpuMemory>(module, "GpuMemory")
      .def("gpu", [](const GpuMemory& self) { return self.array.gpu().value_or(0); })
      .def("dtype", [](const GpuMemory& self) { return DTypeName(self.array.dtype()); })
      .def("shape",
           [](const GpuMemory& self) { return std::vector(self.array.shape().begin(), self.array.shape().end()); })
      .def("wait", [](const GpuMemory& self) { Blocking([&] { return AwaitArray(self.array); }); })
      .def("dlpack",
           [](const GpuMemory& self, intptr_t stream, bool reported) {
             Gpu& gpu = *Check(Gpu::Open(self.array.gpu().value_or(0)));
             Check(Lend(gpu, self.array, ToStream(stream), reported ? gpu.reported_loans() : gpu.loans()));
             // Settling may wait for a full pool. Most arrays have nothing to settle, and keep the GIL.
             if (!reported && !gpu.loans().settled()) Blocking([&] { return gpu.loans().Settle().status(); });
             return Export(self.array);
           })
      .def("numpy", [](const GpuMemory& self) { return ToPython(Blocking([&] { return OnHost(self.array); })); });
  module.def("count_reported_loans", [](int index) { return Check(Gpu::Open(index))->reported_loans().Count(); });
  module.def("release_reported_loans", [](int index, int64_t count) {
    Gpu* const gpu = Check(Gpu::Open(index));
    WithoutGil([&] { gpu->reported_loans().Release(count); });
  });
  module.def("can_use_gpu", [](int index) {
    bool usable = false;
    WithoutGil([&] { usable = Gpu::Open(index).ok(); });
    return usable;
  });
}

}  // namespace replayring::python
