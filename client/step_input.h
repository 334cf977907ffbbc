// The checks and conversions of Writer's calls.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/step_buffer.h"
#include "core/request/steps.h"
#include "replayring/table.h"
#include "replayring/writer.h"

namespace replayring {

// The arguments of Append, Extend or EndEpisode.
struct WriteCall {
  enum class Kind : uint8_t { kAppend, kExtend, kEndEpisode };

  Kind kind;
  const Arrays& arrays;
  const Flag& is_last;
  const Flag& is_terminal;
  const std::vector<int64_t>& envs;  // Leased and distinct.
  const std::optional<Array>& mask;
  const Priorities& priority;
};

// Writes 1 or 0 for each environment of a call to `values`. `name` is the argument's, for an error.
absl::Status ReadFlag(const Table& table, const char* name, const Flag& flag, std::span<uint8_t> values);

// One call's steps, checked against the table but still in the caller's arrays.
class StepInput {
 public:
  // The result refers to `table` and to the call's arrays. What is on a GPU is copied to the host, but for the fields
  // that can be converted on `gpu`.
  static absl::StatusOr<StepInput> Check(const Table& table, const WriteCall& call, std::optional<int> gpu);
  // The rows of `first` and then those of `second`, copied to the host. Both have one row for each of their
  // environments, and only `first` has priorities.
  static absl::StatusOr<StepInput> Join(const StepInput& first, const StepInput& second);

  int64_t rows() const { return std::ssize(flags_); }
  int64_t most_rows() const { return joined_ ? 2 : length_; }  // That one environment gets.
  // The runs and their flags, without the fields.
  Steps Outline() const { return {envs_, lengths_, Array::Of(flags_.data(), {rows()}), {}}; }

  void LowerEnvs(int64_t by) {
    for (int32_t& env : envs_) env -= static_cast<int32_t>(by);
  }

  // Adds the rows to `buffer`, which has room for them. If a value does not fit its field, it adds none.
  absl::Status CopyTo(StepBuffer& buffer) const;
  // The steps, which refer to this object. Only the fields that are not yet in the table's form are copied.
  absl::StatusOr<Steps> ToSteps(BufferPool& pool) const;

 private:
  // Consecutive rows of the arrays that the mask lets through.
  struct Range {
    int64_t begin;
    int64_t count;
  };

  explicit StepInput(const Table& table) : table_(&table) {}
  absl::Status CheckFields(const WriteCall& call);
  absl::Status FetchFields(std::optional<int> gpu);
  absl::Status ApplyMask(const WriteCall& call);
  absl::Status AddFlag(const char* name, const Flag& flag, uint8_t bit);
  absl::Status AddPriority(std::string_view sampler, const std::variant<double, Array>& priority);
  std::vector<int64_t> UnmaskedRows() const;
  absl::Status CopyField(size_t index, std::byte* to) const;
  absl::StatusOr<Array> DenseField(size_t index, BufferPool& pool) const;

  const Table* table_;
  Shape leading_;       // [E] or [E, T].
  int64_t length_ = 1;  // T
  bool joined_ = false;
  std::vector<const Array*> arrays_;             // By field. Null stands for zeros.
  std::vector<std::unique_ptr<Array>> fetched_;  // Those of them that are copies.
  absl::InlinedVector<Range, 4> ranges_;
  std::vector<int32_t> envs_;  // These three leave out the rows that are masked.
  std::vector<int32_t> lengths_;
  std::vector<uint8_t> flags_;
  std::vector<std::pair<size_t, std::vector<double>>> priorities_;  // By index of sampler; likewise.
};

}  // namespace replayring
