#include "replayring/torch.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/version.h>

#include <algorithm>
#include <array>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/copy.h"

namespace replayring {
namespace {

// In the order of DType.
constexpr std::array<at::ScalarType, kNumDTypes> kScalarTypes = {at::kBool,   at::kChar,     at::kShort,  at::kInt,
                                                                 at::kLong,   at::kByte,
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 203
                                                                 at::kUInt16, at::kUInt32,   at::kUInt64,
#else
    at::ScalarType::Undefined, at::ScalarType::Undefined, at::ScalarType::Undefined,
#endif
                                                                 at::kHalf,   at::kBFloat16, at::kFloat,  at::kDouble};

// Through c10's device-neutral interface, so that one build serves libtorch with or without CUDA.
GpuStream CurrentStream([[maybe_unused]] at::Device device) {
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 213
  return static_cast<GpuStream>(c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device).native_handle());
#else
  TORCH_CHECK(false, "replayring needs libtorch 2.13 or later for CUDA tensors");
#endif
}

absl::StatusOr<std::vector<int64_t>> ToIndices(const char* name, const at::Tensor& tensor) {
  RR_ASSIGN_OR_RETURN(const Array array, FromTensor(tensor));
  if (array.rank() != 1 || !CanConvert(array.dtype(), DType::kInt64)) {
    return InvalidArgument("{} must be a vector of integers, got {}", name, FormatType(array));
  }
  std::vector<int64_t> indices(array.size());
  RR_RETURN_IF_ERROR(Within(name, CopyArray(array, Array::Of(indices.data(), array.shape()))));
  return indices;
}

absl::StatusOr<TensorBatch> Wrap(absl::StatusOr<Batch> batch) {
  if (!batch.ok()) return batch.status();
  return TensorBatch(*std::move(batch));
}

absl::StatusOr<TensorTransitions> Wrap(absl::StatusOr<Transitions> batch) {
  if (!batch.ok()) return batch.status();
  return TensorTransitions(*std::move(batch));
}

}  // namespace

absl::StatusOr<Array> FromTensor(const at::Tensor& tensor) {
  if (!tensor.defined() || !(tensor.is_cpu() || tensor.is_cuda()) || tensor.layout() != at::kStrided ||
      tensor.is_nested()) {
    return InvalidArgument("expected a dense CPU or CUDA tensor, got {}", tensor.toString());
  }
  const auto type = std::ranges::find(kScalarTypes, tensor.scalar_type());
  if (type == kScalarTypes.end()) return InvalidArgument("{} is not a supported dtype", toString(tensor.scalar_type()));
  if (tensor.is_neg()) return InvalidArgument("the tensor is negated lazily; call resolve_neg() on it first");
  Shape strides(tensor.strides().begin(), tensor.strides().end());
  for (int64_t& stride : strides) stride *= tensor.element_size();
  const Array array(tensor.data_ptr(), static_cast<DType>(type - kScalarTypes.begin()),
                    Shape(tensor.sizes().begin(), tensor.sizes().end()), std::move(strides),
                    std::make_shared<c10::Storage>(tensor.storage()));
  return tensor.is_cuda() ? array.OnGpu(tensor.device().index(), CurrentStream(tensor.device())) : array;
}

absl::StatusOr<Arrays> FromTensors(const Tensors& tensors) {
  Arrays arrays;
  for (const auto& [name, tensor] : tensors) {
    absl::StatusOr<Array> array = FromTensor(tensor);
    if (!array.ok()) return Within(Quote(name), array.status());
    arrays.Add(name, *std::move(array));
  }
  return arrays;
}

at::Tensor ToTensor(const Array& array) {
  const at::ScalarType type = kScalarTypes[static_cast<size_t>(array.dtype())];
  TORCH_CHECK(type != at::ScalarType::Undefined, "libtorch has ", DTypeName(array.dtype()), " only from 2.3 on");
  Shape strides = array.strides();
  for (int64_t& stride : strides) stride /= DTypeSize(array.dtype());
  at::Device device = at::kCPU;
  if (const std::optional<int> gpu = array.gpu()) {
    device = at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(*gpu));
    const absl::Status status = array.UseOn(CurrentStream(device)).status();
    TORCH_CHECK(status.ok(), Message(status));
  }
  return at::from_blob(
      array.bytes(), {array.shape().data(), array.rank()}, {strides.data(), strides.size()},
      [owner = array.owner()](void* /*data*/) {}, at::TensorOptions(type).device(device), device);
}

Tensors ToTensors(const Arrays& arrays) {
  Tensors tensors;
  for (const auto& [name, array] : arrays) tensors.emplace(name, ToTensor(array));
  return tensors;
}

absl::Status Append(Writer& writer, const Tensors& step, const AppendOptions& options) {
  RR_ASSIGN_OR_RETURN(const Arrays arrays, FromTensors(step));
  return writer.Append(arrays, options);
}

absl::Status Step(Writer& writer, const Tensors& step, const StepOptions& options) {
  RR_ASSIGN_OR_RETURN(const Arrays arrays, FromTensors(step));
  return writer.Step(arrays, options);
}

absl::Status Extend(Writer& writer, const Tensors& steps, const ExtendOptions& options) {
  RR_ASSIGN_OR_RETURN(const Arrays arrays, FromTensors(steps));
  return writer.Extend(arrays, options);
}

absl::Status EndEpisode(Writer& writer, const Tensors& final_step, const EndEpisodeOptions& options) {
  RR_ASSIGN_OR_RETURN(const Arrays arrays, FromTensors(final_step));
  return writer.EndEpisode(arrays, options);
}

absl::StatusOr<TensorBatch> Sample(const Client& client, std::string_view table, const SampleOptions& options) {
  return Wrap(client.Sample(table, options));
}

absl::StatusOr<TensorBatch> Read(const Client& client, std::string_view table, const at::Tensor& envs,
                                 const at::Tensor& starts, const ReadOptions& options) {
  RR_ASSIGN_OR_RETURN(const std::vector<int64_t> env_ids, ToIndices("envs", envs));
  RR_ASSIGN_OR_RETURN(const std::vector<int64_t> start_steps, ToIndices("starts", starts));
  return Wrap(client.Read(table, env_ids, start_steps, options));
}

absl::StatusOr<TensorBatch> Next(BatchStream& stream, Timeout timeout) { return Wrap(stream.Next(timeout)); }

absl::StatusOr<TensorTransitions> SampleTransitions(const Client& client, std::string_view table,
                                                    const TransitionOptions& options) {
  return Wrap(client.SampleTransitions(table, options));
}

absl::StatusOr<TensorTransitions> Next(TransitionStream& stream, Timeout timeout) { return Wrap(stream.Next(timeout)); }

absl::Status UpdatePriorities(const Client& client, std::string_view table, std::span<const SliceId> ids,
                              const at::Tensor& priorities, const PriorityOptions& options) {
  RR_ASSIGN_OR_RETURN(const Array array, FromTensor(priorities));
  return client.UpdatePriorities(table, ids, array, options);
}

absl::Status Update(const Client& client, std::string_view table, std::span<const SliceId> ids, const Tensors& values,
                    const UpdateOptions& options) {
  RR_ASSIGN_OR_RETURN(const Arrays arrays, FromTensors(values));
  return client.Update(table, ids, arrays, options);
}

absl::StatusOr<int64_t> Publish(const Client& client, std::string_view name, const Tensors& tensors, Timeout timeout) {
  RR_ASSIGN_OR_RETURN(const Arrays arrays, FromTensors(tensors));
  return client.Publish(name, arrays, timeout);
}

}  // namespace replayring
