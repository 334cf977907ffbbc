// replayring for libtorch. Tensors and arrays share their memory: nothing here copies a CPU tensor.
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

// The array keeps the tensor's memory alive, but not its autograd graph. The tensor must be dense and on the CPU.
// Use it for a flag, a mask or an `out` array.
absl::StatusOr<Array> FromTensor(const at::Tensor& tensor);
absl::StatusOr<Arrays> FromTensors(const Tensors& tensors);

// The tensor keeps the array's memory alive. The array must have no negative stride, as libtorch has none; no array
// that replayring allocates does.
at::Tensor ToTensor(const Array& array);
Tensors ToTensors(const Arrays& arrays);

// A Batch whose arrays are tensors.
class TensorBatch {
 public:
  explicit TensorBatch(Batch batch) : batch_(std::move(batch)) {}

  const Batch& batch() const { return batch_; }
  Tensors fields() const { return ToTensors(batch_.fields()); }
  at::Tensor at(std::string_view name) const { return ToTensor(batch_.at(name)); }

  at::Tensor is_first() const { return ToTensor(batch_.is_first()); }
  at::Tensor is_last() const { return ToTensor(batch_.is_last()); }
  at::Tensor is_terminal() const { return ToTensor(batch_.is_terminal()); }
  at::Tensor is_interrupted() const { return ToTensor(batch_.is_interrupted()); }
  at::Tensor mask() const { return ToTensor(batch_.mask()); }
  at::Tensor steps() const { return ToTensor(batch_.steps()); }
  at::Tensor env() const { return ToTensor(batch_.env()); }
  at::Tensor start() const { return ToTensor(batch_.start()); }
  at::Tensor probability() const { return ToTensor(batch_.probability()); }

 private:
  Batch batch_;
};

// The calls of Writer, Client and BatchStream, with tensors.
absl::Status Append(Writer& writer, const Tensors& step, const AppendOptions& options = {});
absl::Status Extend(Writer& writer, const Tensors& steps, const ExtendOptions& options = {});
absl::Status EndEpisode(Writer& writer, const Tensors& final_step, const EndEpisodeOptions& options = {});
absl::StatusOr<TensorBatch> Sample(const Client& client, std::string_view table, const SampleOptions& options);
// `envs` and `starts` are integer vectors.
absl::StatusOr<TensorBatch> Read(const Client& client, std::string_view table, const at::Tensor& envs,
                                 const at::Tensor& starts, const ReadOptions& options = {});
absl::StatusOr<TensorBatch> Next(BatchStream& stream, Timeout timeout = {});
absl::StatusOr<int64_t> Publish(const Client& client, std::string_view name, const Tensors& tensors,
                                Timeout timeout = {});

}  // namespace replayring
