#include "core/table/writers.h"

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"

namespace replayring {

namespace {

class CloseCall final : public Waiter {
 public:
  CloseCall(TableState& state, uint64_t writer_id) : Waiter(Turn::Use::kEdit), state_(state), writer_id_(writer_id) {}

  absl::Status Check() override { return absl::OkStatus(); }

  std::optional<WaitReason> Blocker() noexcept override {
    const Leases::Lease* const lease = state_.leases.Find(writer_id_);
    if (lease == nullptr) return std::nullopt;
    const std::span<const RingExtent> rings = state_.contents.episodes().rings();
    const bool interrupts =
        std::ranges::any_of(lease->envs, [&](int64_t env) { return rings[env].has_open_episode(); });
    const bool free = !lease->appending && (!interrupts || state_.turns.MayStart(turn));
    return free ? std::nullopt : std::optional(WaitReason::kBusy);
  }

 private:
  TableState& state_;
  const uint64_t writer_id_;
};

}  // namespace

absl::StatusOr<LeaseState> OpenLease(TableState& state, const LeaseRequest& request, bool existing_only) {
  RR_RETURN_IF_ERROR(state.closed);
  Leases& leases = state.leases;
  const bool had_one = leases.Has(request.writer_id);
  const bool revive = existing_only && !had_one && !request.envs.empty() && leases.HasExpired(request.writer_id);
  if (existing_only && !revive) RR_RETURN_IF_ERROR(RenewLease(state, request.writer_id).status());
  // Nothing may fail once the writer has its lease.
  LeaseState answer;
  answer.envs.reserve(std::max(std::min(request.count, state.table.num_envs), std::ssize(request.envs)));
  RR_ASSIGN_OR_RETURN(const Leases::Lease* const lease,
                      Within(state.table, revive ? leases.Revive(request) : leases.Acquire(request)));
  answer.envs.assign(lease->envs.begin(), lease->envs.end());
  answer.sequence = lease->sequence;
  answer.restored = leases.Former(request.writer_id);
  answer.revivals = lease->revivals;
  return answer;
}

absl::StatusOr<Leases::Lease*> RenewLease(TableState& state, uint64_t writer_id) {
  RR_RETURN_IF_ERROR(state.closed);
  if (Leases::Lease* lease = state.leases.Renew(writer_id)) return lease;
  return FailedPrecondition(
      "{}: the writer has no lease: it expired or was closed, or the table was replaced; open a new writer",
      Label(state.table));
}

absl::Status CloseLease(TableState& state, uint64_t writer_id, bool expired, Wait& wait) {
  CloseCall call(state, writer_id);
  RR_RETURN_IF_ERROR(state.waiters.Await(call, wait));
  const absl::Cleanup wake = [&] { state.waiters.WakeAll(); };  // The writer's own appends now fail.
  for (const int64_t env : state.leases.Release(writer_id, expired)) {
    if (state.contents.episodes().rings()[env].has_open_episode()) ++state.revision;
    state.contents.Interrupt(env);
  }
  return absl::OkStatus();
}

}  // namespace replayring
