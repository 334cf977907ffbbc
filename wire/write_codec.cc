// Appends and updates.
#include <algorithm>

#include "core/device/copy.h"
#include "wire/array_codec.h"

namespace replayring {
namespace {

constexpr int64_t kIdColumns = sizeof(SliceId) / sizeof(int64_t);

}  // namespace

void EncodeSteps(const Steps& steps, v1::AppendRequest& message, Payload& payload) {
  message.mutable_envs()->Add(steps.envs.begin(), steps.envs.end());
  if (steps.rows() != std::ssize(steps.envs))
    message.mutable_lengths()->Add(steps.lengths.begin(), steps.lengths.end());
  message.mutable_calls()->Add(steps.calls.begin(), steps.calls.end());
  EncodeArrays(steps.fields, *message.mutable_fields(), payload);
  EncodeArrays(steps.priorities, *message.mutable_priorities(), payload);
  EncodeArray("", steps.flags, *message.mutable_flags(), payload);
}

absl::StatusOr<Steps> DecodeSteps(v1::AppendRequest& message, const WholePayload& payload) {
  if (message.lengths().empty()) {
    for (int run = 0; run < message.envs_size(); ++run) message.add_lengths(1);
  }
  Steps steps{SpanOf(message.envs()), SpanOf(message.lengths()), {}, {}, {}, SpanOf(message.calls())};
  RR_ASSIGN_OR_RETURN(steps.fields, DecodeArrays(message.fields(), payload));
  RR_ASSIGN_OR_RETURN(steps.priorities, DecodeArrays(message.priorities(), payload));
  if (message.has_flags()) {
    RR_ASSIGN_OR_RETURN(steps.flags, DecodeArray(message.flags(), payload));
    return steps;
  }
  int64_t rows = 0;
  for (const int32_t length : steps.lengths) rows += std::max(length, 0);
  if (rows > payload.size) return InvalidArgument("a payload of {} bytes cannot hold {} rows", payload.size, rows);
  const auto zeros = std::make_shared<std::vector<uint8_t>>(rows);
  steps.flags = Array(zeros->data(), DType::kUInt8, {rows}, {}, zeros);
  return steps;
}

absl::Status EncodeUpdate(const SliceUpdate& update, Allocator allocate, v1::UpdateRequest& message, Payload& payload) {
  Arrays borrowed = update.fields;
  if (update.priorities) borrowed.Add("", *update.priorities);
  borrowed.Add("",
               Array::Of(reinterpret_cast<const int64_t*>(update.ids.data()), {std::ssize(update.ids), kIdColumns}));
  RR_ASSIGN_OR_RETURN(const Arrays copies, CloneArrays(borrowed, allocate));
  auto next = copies.begin();
  for (size_t i = 0; i < update.fields.size(); ++i, ++next)
    EncodeArray(next->first, next->second, *message.add_fields(), payload);
  if (update.priorities) EncodeArray("", (next++)->second, *message.mutable_priorities(), payload);
  EncodeArray("", next->second, *message.mutable_ids(), payload);
  message.set_table(update.table);
  message.set_sampler(update.sampler);
  message.set_offset(update.offset);
  message.set_reduce(EncodeEnum<v1::Reduce>(update.reduce));
  message.set_payload_size(payload.size());
  return absl::OkStatus();
}

absl::StatusOr<SliceUpdate> DecodeUpdate(const v1::UpdateRequest& message, const WholePayload& payload) {
  const int64_t count = message.ids().shape_size() > 0 ? message.ids().shape(0) : 0;
  RR_ASSIGN_OR_RETURN(const Array ids,
                      DecodeAligned("ids", message.ids(), payload, DType::kInt64, {count, kIdColumns}));
  SliceUpdate update{.table = message.table(),
                     .ids = {reinterpret_cast<const SliceId*>(ids.bytes()), static_cast<size_t>(count)},
                     .sampler = message.sampler(),
                     .offset = message.offset(),
                     .sender_id = message.sender_id(),
                     .sequence = message.sequence()};
  if (update.sender_id != 0 && update.sequence == 0) return InvalidArgument("a sender's updates are numbered from 1");
  if (message.has_priorities()) {
    RR_ASSIGN_OR_RETURN(update.priorities,
                        DecodeAligned("priorities", message.priorities(), payload, DType::kFloat64, {count}));
  }
  RR_ASSIGN_OR_RETURN(update.fields, DecodeArrays(message.fields(), payload));
  RR_RETURN_IF_ERROR(DecodeEnum("reduce", message.reduce(), update.reduce));
  return update;
}

}  // namespace replayring
