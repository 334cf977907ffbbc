#include "python/src/dlpack.h"

#include <nanobind/ndarray.h>

#include <list>
#include <memory>

#include "core/copy.h"
#include "core/gpu/arrays.h"
#include "python/src/bindings.h"
#include "python/src/dtypes.h"

namespace replayring::python {
namespace {

// Inputs that the GPU may still read. Never destroyed: that would be after the interpreter has gone.
struct InFlight {
  Mutex mutex;
  std::list<std::pair<Event, std::shared_ptr<void>>> inputs ABSL_GUARDED_BY(mutex);

  static InFlight& Get() {
    static auto* const kAll = new InFlight;
    return *kAll;
  }
};

std::shared_ptr<void> HeldUntilDone(std::shared_ptr<void> owner, int index, GpuStream stream) {
  return {nullptr, [owner = std::move(owner), index, stream](void*) {
            const absl::StatusOr<Gpu*> gpu = Gpu::Open(index);
            const absl::StatusOr<Event> done = gpu.ok() ? (*gpu)->Record(stream) : gpu.status();
            if (!done.ok()) return;
            ReleaseFinishedInputs();
            InFlight& in_flight = InFlight::Get();
            const MutexLock lock(in_flight.mutex);
            in_flight.inputs.emplace_back(*done, owner);
          }};
}

template <typename... Constraints>
std::optional<Array> Import(nb::handle capsule, const Producer& producer) {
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
  if (held->device_type() == nb::device::cpu::value) return Array(data, *dtype, shape, strides, held);
  if (held->device_type() != nb::device::cuda::value) return std::nullopt;
  const int gpu = held->device_id();
  return Array(data, *dtype, shape, strides, producer.frees_in_order ? held : HeldUntilDone(held, gpu, producer.stream))
      .OnGpu(gpu, producer.stream);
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
  return access == Access::kWrite ? Import<>(capsule, producer) : Import<nb::ro>(capsule, producer);
}

void ReleaseFinishedInputs() {
  InFlight& in_flight = InFlight::Get();
  decltype(in_flight.inputs) finished;  // Dropped without the mutex, as that runs the producer's code.
  const MutexLock lock(in_flight.mutex);
  auto& inputs = in_flight.inputs;
  finished.splice(finished.end(), inputs, inputs.begin(),
                  std::ranges::find_if(inputs, [](const auto& input) { return !input.first->Done(); }));
}

GpuStream ToStream(intptr_t number) {
  constexpr intptr_t kDefaultStream = 1;
  return number == kDefaultStream ? nullptr : reinterpret_cast<GpuStream>(number);  // NOLINT(performance-no-int-to-ptr)
}

void BindGpuMemory(nb::module_& module) {
  nb::class_<GpuMemory>(module, "GpuMemory")
      .def("gpu", [](const GpuMemory& self) { return self.array.gpu().value_or(0); })
      .def("dtype", [](const GpuMemory& self) { return DTypeName(self.array.dtype()); })
      .def("shape",
           [](const GpuMemory& self) { return std::vector(self.array.shape().begin(), self.array.shape().end()); })
      .def("wait", [](const GpuMemory& self) { Blocking([&] { return AwaitArray(self.array); }); })
      .def("dlpack",
           [](const GpuMemory& self, intptr_t stream) { return Export(Check(self.array.UseOn(ToStream(stream)))); })
      .def("numpy", [](const GpuMemory& self) { return ToPython(Blocking([&] { return OnHost(self.array); })); });
  module.def("can_use_gpu", [](int index) {
    bool usable = false;
    WithoutGil([&] { usable = Gpu::Open(index).ok(); });
    return usable;
  });
}

}  // namespace replayring::python
