#include "server/learner_connection.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/request/sampler_kinds.h"
#include "wire/array_codec.h"

namespace replayring {
namespace {

bool DrawsFromQueue(const Table& table, const Query& query) {
  const auto* draw = std::get_if<DrawRequest>(&query.slices);
  return draw != nullptr && std::ranges::any_of(table.samplers, [&](const Sampler& sampler) {
           return sampler.name == draw->sampler && TraitsOf(sampler).is_queue;
         });
}

}  // namespace

absl::Status LearnerConnection::Identify(uint64_t holder_id) {
  if (deliveries_ != nullptr && holder_id == holder_id_) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(deliveries_, learners_.Connect(holder_id));
  holder_id_ = holder_id;
  return absl::OkStatus();
}

absl::Status LearnerConnection::Confirm(const v1::Hold& hold) {
  if (hold.confirmed().empty()) return absl::OkStatus();
  RR_RETURN_IF_ERROR(Identify(hold.holder_id()));
  deliveries_->Confirm(SpanOf(hold.confirmed()));
  return absl::OkStatus();
}

absl::StatusOr<BatchData> LearnerConnection::Draw(const v1::Hold& hold, const Table& table, const Query& query,
                                                  Wait& wait, absl::FunctionRef<absl::StatusOr<BatchData>()> sample) {
  held_ = false;
  const uint64_t number = hold.number();
  if (number == 0 || !DrawsFromQueue(table, query)) {
    absl::StatusOr<BatchData> batch = sample();
    if (batch.ok()) unsent_ = std::move(batch->delivery);
    return batch;
  }
  RR_RETURN_IF_ERROR(Identify(hold.holder_id()));
  RR_RETURN_IF_ERROR(deliveries_->BeginDraw(number));
  absl::Cleanup took_nothing = [&] { deliveries_->EndDraw(number, nullptr); };
  wait.CancelOn([this, number] { return deliveries_->CheckWanted(number); });
  RR_ASSIGN_OR_RETURN(BatchData batch, sample());
  std::move(took_nothing).Cancel();
  held_ = batch.delivery != nullptr;
  if (!deliveries_->EndDraw(number, std::move(batch.delivery))) return absl::CancelledError();
  return batch;
}

void LearnerConnection::FinishAnswer(bool sent) {
  if (sent && unsent_ != nullptr) unsent_->Confirm();
  unsent_.reset();
}

}  // namespace replayring
