// replayring for libtorch. Tensors and arrays share their memory: nothing here copies a tensor. A CUDA tensor is
// read, written or handed over on the calling thread's current stream.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "replayring/client.h"

namespace replayring {

// at::Tensor is torch::Tensor.
using Tensors = std::map<std::string, at::Tensor>;

// The array keeps the tensor's memory alive, but not its autograd graph. The tensor must be dense.
// Use it for a flag, a mask, a priority or an `out` array.
absl::StatusOr<Array> FromTensor(const at::Tensor& tensor);
absl::StatusOr<Arrays> FromTensors(const Tensors& tensors);

// The tensor keeps the array's memory alive. The array must have no negative stride, as libtorch has none; no array
// that replayring allocates does. A CUDA tensor may go on to any other stream that waits for the current one.
at::Tensor ToTensor(const Array& array);
Tensors ToTensors(const Arrays& arrays);

// A Batch or Transitions whose arrays are tensors.
template <typename Item>
class TensorDrawn {
 public:
  explicit TensorDrawn(Item batch) : batch_(std::move(batch)) {}

  const Item& batch() const { return batch_; }
  Tensors fields() const { return ToTensors(batch_.fields()); }
  at::Tensor at(std::string_view name) const { return ToTensor(batch_.at(name)); }

  at::Tensor env() const { return ToTensor(batch_.env()); }
  at::Tensor start() const { return ToTensor(batch_.start()); }
  at::Tensor probability() const { return ToTensor(batch_.probability()); }
  absl::StatusOr<at::Tensor> Weights(double beta = 0.4, Normalize normalize = Normalize::kBatch) const {
    const absl::StatusOr<Array> weights = batch_.Weights(beta, normalize);
    if (!weights.ok()) return weights.status();
    return ToTensor(*weights);
  }
  std::span<const SliceId> ids() const { return batch_.ids(); }

 private:
  Item batch_;
};

class TensorBatch : public TensorDrawn<Batch> {
 public:
  using TensorDrawn::TensorDrawn;

  at::Tensor is_first() const { return ToTensor(batch().is_first()); }
  at::Tensor is_last() const { return ToTensor(batch().is_last()); }
  at::Tensor is_terminal() const { return ToTensor(batch().is_terminal()); }
  at::Tensor is_interrupted() const { return ToTensor(batch().is_interrupted()); }
  at::Tensor mask() const { return ToTensor(batch().mask()); }
  at::Tensor steps() const { return ToTensor(batch().steps()); }
};

class TensorTransitions : public TensorDrawn<Transitions> {
 public:
  using TensorDrawn::TensorDrawn;

  at::Tensor next(std::string_view name) const { return ToTensor(batch().next().at(name)); }
  at::Tensor discount() const { return ToTensor(batch().discount()); }
};

// The calls of Writer, Client and Stream, with tensors.
absl::Status Append(Writer& writer, const Tensors& step, const AppendOptions& options = {});
// Make `options.final` with FromTensors.
absl::Status Step(Writer& writer, const Tensors& step, const StepOptions& options);
absl::Status Extend(Writer& writer, const Tensors& steps, const ExtendOptions& options = {});
absl::Status EndEpisode(Writer& writer, const Tensors& final_step, const EndEpisodeOptions& options = {});
absl::StatusOr<TensorBatch> Sample(const Client& client, std::string_view table, const SampleOptions& options);
// `envs` and `starts` are integer vectors.
absl::StatusOr<TensorBatch> Read(const Client& client, std::string_view table, const at::Tensor& envs,
                                 const at::Tensor& starts, const ReadOptions& options = {});
absl::StatusOr<TensorBatch> Next(BatchStream& stream, Timeout timeout = {});
absl::StatusOr<TensorTransitions> SampleTransitions(const Client& client, std::string_view table,
                                                    const TransitionOptions& options);
absl::StatusOr<TensorTransitions> Next(TransitionStream& stream, Timeout timeout = {});
absl::Status UpdatePriorities(const Client& client, std::string_view table, std::span<const SliceId> ids,
                              const at::Tensor& priorities, const PriorityOptions& options = {});
absl::Status Update(const Client& client, std::string_view table, std::span<const SliceId> ids, const Tensors& values,
                    const UpdateOptions& options = {});
absl::StatusOr<int64_t> Publish(const Client& client, std::string_view name, const Tensors& tensors,
                                Timeout timeout = {});

}  // namespace replayring
