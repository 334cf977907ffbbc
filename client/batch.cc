#include "replayring/batch.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <mutex>

#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/batch/batch_data.h"
#include "core/device/cpu/vector_ops.h"
#include "core/device/cuda/arrays.h"
#include "core/memory/buffer_pool.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

// Throws std::bad_alloc like any container: the accessors that expand metadata have no other way to fail.
Array NewArray(DType dtype, const Shape& shape) {
  const ArrayType type{dtype, shape};
  absl::StatusOr<std::vector<Array>> arrays = AllocateArrays(std::span(&type, 1), ProcessPool()->allocator());
  if (!arrays.ok()) throw std::bad_alloc();
  return std::move(arrays->front());
}

Array ExpandFlag(const Array& flags, StepFlag bit) {
  Array expanded = NewArray(DType::kBool, flags.shape());
  std::transform(flags.data<uint8_t>(), flags.data<uint8_t>() + flags.size(), expanded.data<bool>(),
                 [bit](uint8_t row) { return (row & bit) != 0; });
  return expanded;
}

Array ExpandSteps(const BatchData& batch) {
  Array expanded = NewArray(DType::kInt64, batch.flags.shape());
  const int64_t rows = expanded.shape()[0];
  const int64_t columns = expanded.shape()[1];
  const auto* starts = batch.starts.data<int64_t>();
  const auto* flags = batch.flags.data<uint8_t>();
  auto* steps = expanded.data<int64_t>();
  for (int64_t row = 0; row < rows; ++row, flags += columns, steps += columns) {
    if (batch.time_major) {
      for (int64_t b = 0; b < columns; ++b) steps[b] = flags[b] != 0 ? starts[b] + row : 0;
    } else {
      FillSteps(starts[row], columns, steps);
      for (int64_t t = columns - 1; t >= 0 && flags[t] == 0; --t) steps[t] = 0;
    }
  }
  return expanded;
}

// For a base in (0, 1]. Single precision takes half the time, where it can hold the base.
float Power(double base, double exponent) {
  if (base < std::numeric_limits<float>::min()) return static_cast<float>(std::pow(base, exponent));
  return std::pow(static_cast<float>(base), static_cast<float>(exponent));
}

Array ExpandIds(const BatchData& batch) {
  if (batch.ids.size() > 0) return batch.ids;
  const int64_t count = batch.envs.size();
  Array array = NewArray(DType::kUInt8, {count, sizeof(SliceId)});
  auto* ids = reinterpret_cast<SliceId*>(array.bytes());
  const auto* envs = batch.envs.data<int64_t>();
  const auto* starts = batch.starts.data<int64_t>();
  const int32_t* rows = batch.rows.size() > 0 ? batch.rows.data<int32_t>() : nullptr;
  for (int64_t i = 0; i < count; ++i)
    ids[i] = {batch.table_id, envs[i], starts[i], rows != nullptr ? rows[i] : batch.length, batch.length};
  return array;
}

}  // namespace

class Drawn::Impl {
 public:
  void Fill(BatchData data) { data_ = std::move(data); }

  // All but the contents of `flags` and `probabilities`.
  const BatchData& data() const { return data_; }
  const BatchData& Completed() {
    std::call_once(completed_, [&] { data_.Complete(); });
    return data_;
  }

  enum class Outcome : uint8_t { kOpen, kConfirmed, kPutBack };

  Outcome outcome() const { return outcome_; }
  // Only the first call counts.
  void Settle(Outcome outcome) {
    if (Outcome open = Outcome::kOpen; !outcome_.compare_exchange_strong(open, outcome)) return;
    if (outcome == Outcome::kConfirmed && data_.delivery != nullptr) data_.delivery->Confirm();
    data_.delivery.reset();
  }

  // Metadata is worked out on the host. It follows the fields to a GPU when it is asked for.
  absl::StatusOr<Array> WithFields(const Array& array) const {
    if (data_.on_gpu == nullptr) return array;
    Gpu& gpu = data_.on_gpu->gpu();
    RR_ASSIGN_OR_RETURN(const std::vector<Array> uploaded, Upload(gpu, gpu.batches(), std::array{&array}));
    return uploaded[0];
  }

  const Array& Env() { return Place(env_, data_.envs); }
  const Array& Start() { return Place(start_, data_.starts); }
  const Array& Probability() { return Place(probability_, Completed().probabilities); }
  const Array& Discount() { return Place(discount_, data_.discounts); }

  const Array& Flag(StepFlag bit) {
    return flags_[std::countr_zero(static_cast<unsigned>(bit))].Get(
        [&] { return WithFields(ExpandFlag(Completed().flags, bit)); });
  }
  const Array& Steps() {
    return steps_.Get([&] { return WithFields(ExpandSteps(Completed())); });
  }
  const Array& Ids() {
    return ids_.Get([&] { return ExpandIds(data_); });
  }

 private:
  class Lazy {
   public:
    const Array& Get(absl::FunctionRef<absl::StatusOr<Array>()> make) {
      std::call_once(made_, [&] { array_ = make().value(); });
      return *array_;  // NOLINT(bugprone-unchecked-optional-access): set just above, or by an earlier call.
    }

   private:
    std::once_flag made_;
    std::optional<Array> array_;
  };

  const Array& Place(Lazy& copy, const Array& array) const {
    return data_.on_gpu == nullptr ? array : copy.Get([&] { return WithFields(array); });
  }

  BatchData data_;
  std::atomic<Outcome> outcome_ = Outcome::kOpen;
  std::once_flag completed_;
  std::array<Lazy, std::bit_width(unsigned{kStepInterrupted})> flags_;
  Lazy steps_;
  Lazy ids_;
  Lazy env_;
  Lazy start_;
  Lazy probability_;
  Lazy discount_;
};

absl::StatusOr<Drawn> Drawn::From(Source take) {
  auto impl = std::make_shared<Impl>();
  RR_ASSIGN_OR_RETURN(BatchData data, take());
  impl->Fill(std::move(data));
  return Drawn(std::move(impl));
}

int64_t Drawn::batch_size() const { return impl_->data().envs.size(); }
const Arrays& Drawn::fields() const { return impl_->data().fields; }
const Array& Drawn::env() const { return impl_->Env(); }
const Array& Drawn::start() const { return impl_->Start(); }
const Array& Drawn::probability() const { return impl_->Probability(); }
double Drawn::least_probability() const { return impl_->data().least_probability; }

std::span<const SliceId> Drawn::ids() const {
  return {reinterpret_cast<const SliceId*>(impl_->Ids().bytes()), static_cast<size_t>(batch_size())};
}

void Drawn::Confirm() const noexcept { impl_->Settle(Impl::Outcome::kConfirmed); }
void Drawn::PutBack() const noexcept { impl_->Settle(Impl::Outcome::kPutBack); }
bool Drawn::confirmed() const { return impl_->outcome() == Impl::Outcome::kConfirmed; }

int64_t Batch::length() const { return impl().data().length; }
bool Batch::time_major() const { return impl().data().time_major; }
const Array& Batch::is_first() const { return impl().Flag(kStepFirst); }
const Array& Batch::is_last() const { return impl().Flag(kStepLast); }
const Array& Batch::is_terminal() const { return impl().Flag(kStepTerminal); }
const Array& Batch::is_interrupted() const { return impl().Flag(kStepInterrupted); }
const Array& Batch::mask() const { return impl().Flag(kStepStored); }
const Array& Batch::steps() const { return impl().Steps(); }

const Arrays& Transitions::next() const { return impl().data().next; }
const Array& Transitions::discount() const { return impl().Discount(); }

absl::StatusOr<Array> Drawn::Weights(double beta, Normalize normalize) const {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Array> {
    if (!std::isfinite(beta) || beta < 0) return InvalidArgument("beta must be a number from 0 up, got {}", beta);
    const std::span<const double> probabilities(impl_->Completed().probabilities.data<double>(), batch_size());
    Array weights = NewArray(DType::kFloat32, {batch_size()});
    if (probabilities.empty()) return impl_->WithFields(weights);
    const double least =
        normalize == Normalize::kTable ? impl_->data().least_probability : std::ranges::min(probabilities);
    std::ranges::transform(probabilities, weights.data<float>(),
                           [&](double p) { return p == least ? 1.0F : Power(least / p, beta); });
    return impl_->WithFields(weights);
  });
}

}  // namespace replayring
