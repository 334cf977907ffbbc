// What a draw gives.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "replayring/array.h"

namespace replayring {

struct BatchData;

// What importance weights are divided by: their largest value in the batch, or among all starts that can be drawn.
enum class Normalize : uint8_t { kBatch, kTable };

// Names a slice, for Client::Update and UpdatePriorities. Copy it freely, but leave its contents alone.
struct SliceId {
  uint64_t table;  // Differs for each table of each run of each server.
  int64_t env;
  int64_t start;
  int64_t rows;  // This many rows are not padding.
  int64_t length;
};

// What slices and transitions have in common. It owns its memory, which stays unchanged while it or any of its
// arrays lives. Copies share that memory. Thread-safe.
//
// The arrays of a GPU table's batch are on the GPU, unless it came over gRPC; see Array::UseOn. Metadata is copied
// there on first use, and the accessor throws absl::BadStatusOrAccess if that fails.
class Drawn {
 public:
  // This is for replayring's own use. It allocates before it calls `take`, so that a batch cannot be lost after that.
  using Source = absl::FunctionRef<absl::StatusOr<BatchData>()>;
  static absl::StatusOr<Drawn> From(Source take);

  int64_t batch_size() const;
  const Arrays& fields() const;
  const Array& at(std::string_view name) const { return fields().at(name); }

  const Array& env() const;    // int64 [B]
  const Array& start() const;  // int64 [B]
  // float64 [B]: the chance that one draw picks this start; 1 for Read() and for a queue.
  const Array& probability() const;
  // The smallest such chance among all starts that could have been drawn.
  double least_probability() const;
  // float32 [B]: probability^-beta, normalized.
  absl::StatusOr<Array> Weights(double beta = 0.4, Normalize normalize = Normalize::kBatch) const;
  // Valid while this object or a copy lives.
  std::span<const SliceId> ids() const;

  // With ClientOptions::confirm_by_hand, the first of these two calls settles a batch from a queue: its slices are
  // consumed, or they go back to the front, as they also do if the batch dies first. Otherwise they do nothing.
  void Confirm() const noexcept;
  void PutBack() const noexcept;
  bool confirmed() const;

 protected:
  class Impl;
  Impl& impl() const { return *impl_; }

 private:
  explicit Drawn(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<Impl> impl_;
};

// B slices of T steps. Fields are [B, T, ...], or [T, B, ...] if time-major.
class Batch : public Drawn {
 public:
  explicit Batch(Drawn drawn) : Drawn(std::move(drawn)) {}

  int64_t length() const;
  bool time_major() const;

  // bool [B, T], or [T, B] if time-major. Each is expanded on first use from one byte a step.
  const Array& is_first() const;
  const Array& is_last() const;
  const Array& is_terminal() const;
  const Array& is_interrupted() const;
  const Array& mask() const;  // False on padding.
  // int64, shaped like the flags: each row's step number, and 0 on padding.
  const Array& steps() const;
};

// B transitions, each of k <= n_step steps. Fields are [B, ...], and hold its first row. The reward field holds the
// discounted sum over the k steps instead: as float64 if it is stored so, and otherwise as float32.
class Transitions : public Drawn {
 public:
  explicit Transitions(Drawn drawn) : Drawn(std::move(drawn)) {}

  const Arrays& next() const;     // These hold row k of each transition.
  const Array& discount() const;  // float32 [B]: gamma^k, or 0 if row k is terminal.
};

}  // namespace replayring
