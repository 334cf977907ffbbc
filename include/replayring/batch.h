#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "replayring/array.h"

namespace replayring {

struct BatchData;

// What importance weights are divided by: their largest value in the batch, or among all starts that can be drawn.
enum class Normalize : uint8_t { kBatch, kTable };

// B slices of T steps. A batch owns its memory, which stays unchanged while the batch or any of its arrays lives.
// Copies share that memory. Thread-safe.
class Batch {
 public:
  explicit Batch(BatchData data);

  int64_t batch_size() const;
  int64_t length() const;
  bool time_major() const;

  // [B, T, ...], or [T, B, ...] if time-major.
  const Arrays& fields() const;
  const Array& at(std::string_view name) const { return fields().at(name); }

  // bool [B, T], or [T, B] if time-major. Each is expanded on first use from one byte a step.
  const Array& is_first() const;
  const Array& is_last() const;
  const Array& is_terminal() const;
  const Array& is_interrupted() const;
  const Array& mask() const;  // False on padding.
  // int64, shaped like the flags: each row's step number, and 0 on padding.
  const Array& steps() const;

  const Array& env() const;          // int64 [B]
  const Array& start() const;        // int64 [B]
  const Array& probability() const;  // float64 [B]: the chance that one draw picks this start; 1 for Read().
  // float32 [B]: probability^-beta, normalized.
  absl::StatusOr<Array> Weights(double beta = 0.4, Normalize normalize = Normalize::kBatch) const;

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace replayring
