#include "core/table/append.h"

#include "absl/cleanup/cleanup.h"
#include "core/base/log.h"
#include "core/base/status.h"
#include "core/table/explain.h"
#include "core/table/writers.h"

namespace replayring {

namespace {

class AppendCall final : public Waiter {
 public:
  AppendCall(TableState& state, uint64_t writer_id, uint64_t sequence, const Steps& steps)
      : Waiter(Turn::Use::kAppend), state_(state), held_{{}, writer_id, steps}, sequence_(sequence), steps_(steps) {}

  absl::Status Run(Wait& wait) {
    Storage& storage = state_.contents.storage();
    RR_ASSIGN_OR_RETURN(const MatchedSteps arrays, CheckSteps(state_.table, steps_));
    RR_ASSIGN_OR_RETURN(const std::unique_ptr<Launch> launch,
                        storage.PrepareWrite(arrays.fields, std::ssize(steps_.envs)));
    {
      const MutexLock lock(state_.mutex);
      RR_RETURN_IF_ERROR(state_.waiters.Await(*this, wait));
      const absl::Cleanup wake = [this] { state_.waiters.Wake(); };
      if (IsRepeat()) return absl::OkStatus();
      Reserve();
    }

    absl::Cleanup cancel = [this] {
      const MutexLock lock(state_.mutex);
      Release(/*stored=*/false);
    };
    bool device_failed = false;
    const absl::Status written = storage.Write(arrays.fields, lease_->plan, *launch, device_failed);

    const MutexLock lock(state_.mutex);
    if (device_failed) return state_.Fail(written);
    RR_RETURN_IF_ERROR(written);
    // The last checkpoint may have begun during the copy. It waits only for appends that overwrite stored rows.
    if (turn.use == Turn::Use::kAppend) RR_RETURN_IF_ERROR(state_.closed);
    std::move(cancel).Cancel();
    Commit(arrays);
    return absl::OkStatus();
  }

 private:
  bool IsRepeat() const { return sequence_ != 0 && sequence_ <= lease_->sequence; }

  absl::Status Check() override {
    RR_ASSIGN_OR_RETURN(lease_, RenewLease(state_, held_.writer_id));
    for (const int32_t env : steps_.envs) {
      if (!state_.leases.Owns(held_.writer_id, env)) {
        return InvalidArgument("{}: environment {} is not leased to this writer", Label(state_.table), env);
      }
    }
    if (IsRepeat() || lease_->appending) return absl::OkStatus();
    if (sequence_ > lease_->sequence + 1) {
      return FailedPrecondition("{}: expected the writer's append number {}, got {}", Label(state_.table),
                                lease_->sequence + 1, sequence_);
    }
    return state_.flow.CheckAppend(steps_);
  }

  std::optional<WaitReason> Blocker() noexcept override {
    lease_ = state_.leases.Find(held_.writer_id);
    if (lease_ == nullptr || IsRepeat()) return std::nullopt;
    turn.use = Turn::Use::kAppend;
    if (lease_->appending) return WaitReason::kBusy;
    if (const std::optional<WaitReason> reason = state_.flow.Blocker(steps_)) return reason;
    return RowsInTheWay();
  }

  // Looks at the rows that the append would write over, and chooses its kind of turn by them.
  std::optional<WaitReason> RowsInTheWay() {
    const std::span<const RingExtent> rings = state_.contents.episodes().rings();
    const RingShape& shape = state_.contents.storage().shape();
    RowCounter& counter = state_.row_counter;
    const auto is_unsaved = [&](int64_t env, int64_t rows) {
      return state_.unsaved->Blocks(env, rings[env].head + rows);
    };
    if (state_.unsaved != nullptr && counter.Any(steps_, is_unsaved)) return WaitReason::kCheckpoint;

    int64_t most_rows = 0;
    counter.ForEachRun(
        steps_, [&](size_t /*run*/, int64_t /*earlier*/, int64_t total) { most_rows = std::max(most_rows, total); });
    most_rows_ = most_rows;
    const auto overwrites = [&](int64_t env, int64_t rows) {
      return rings[env].head + rows - shape.rows > rings[env].oldest;
    };
    if (most_rows > shape.spare() && counter.Any(steps_, overwrites)) turn.use = Turn::Use::kOverwrite;

    const Turns& turns = state_.turns;
    const auto is_pinned = [&](std::span<const int64_t> rows) { return turns.IsPinned(rings, shape, rows, most_rows); };
    const bool free = turns.MayStart(turn) && !(turns.has_pins() && counter.WithTotals(steps_, is_pinned));
    return free ? std::nullopt : std::optional(WaitReason::kBusy);
  }

  std::string Explain(WaitReason reason) override { return WhyAppendWaits(state_, steps_, reason); }

  void BeforeSleep(WaitReason reason) override {
    if (reason == WaitReason::kCheckpoint && state_.unsaved->GiveUpIfStalled()) {
      LogWarning(Label(state_.table) + ": the checkpoint failed: " + Message(state_.unsaved->patience().Error()));
    }
    if (std::exchange(keep_alive_, lease_->keep_alive) == nullptr) state_.flow.BeginWait(held_);
  }

  void AfterWaiting() noexcept override {
    if (std::exchange(keep_alive_, nullptr) != nullptr) state_.flow.EndWait(held_);
  }

  // Plans where the rows go, and keeps others away from there.
  void Reserve() {
    const Storage& storage = state_.contents.storage();
    const std::span<const RingExtent> rings = state_.contents.episodes().rings();
    AppendPlan& plan = lease_->plan;
    plan.runs.clear();
    plan.runs.reserve(2 * steps_.envs.size());
    int64_t first_row = 0;
    state_.row_counter.ForEachRun(steps_, [&](size_t run, int64_t earlier, int64_t total) {
      const int32_t env = steps_.envs[run];
      const int64_t rows = steps_.lengths[run];
      // Rows that this same append overwrites are never copied, so no two runs of the plan overlap.
      const int64_t skipped = std::clamp<int64_t>(total - earlier - state_.table.capacity, 0, rows);
      plan.AddRuns(env, rings[env].head + earlier + skipped, first_row + skipped, rows - skipped, storage.ring());
      first_row += rows;
    });
    lease_->appending = true;
    state_.turns.Start(turn);
    if (state_.table.limiter) counted_ = state_.flow.BeginAppend(steps_.rows());
    // This one commits even if the server stops during the copy, which must then know that it has something to save.
    if (turn.use == Turn::Use::kOverwrite) ++state_.revision;
  }

  void Commit(const MatchedSteps& arrays) noexcept {
    state_.contents.Add(steps_, arrays.priorities);
    state_.leases.CountAppend(*lease_, steps_.rows());
    state_.counters.appended += steps_.rows();
    state_.turns.CountAppend(most_rows_);
    ++state_.revision;
    Release(/*stored=*/true);
  }

  void Release(bool stored) noexcept {
    lease_->appending = false;
    state_.turns.End(turn);
    if (counted_ > 0) state_.flow.limiter().EndAppend(counted_, stored);
    state_.waiters.Wake();
  }

  TableState& state_;
  FlowControl::HeldAppend held_;
  const uint64_t sequence_;
  const Steps& steps_;
  Leases::Lease* lease_ = nullptr;
  std::shared_ptr<void> keep_alive_;  // It is set while the call waits.
  int64_t most_rows_ = 0;             // For any one ring.
  int64_t counted_ = 0;               // The steps that the limiter counts.
};

}  // namespace

absl::Status RunAppendCall(TableState& state, uint64_t writer_id, uint64_t sequence, const Steps& steps, Wait& wait) {
  const Clock::time_point began = Clock::now();
  RR_RETURN_IF_ERROR(AppendCall(state, writer_id, sequence, steps).Run(wait));
  state.meter.CountCall(Operation::kAppend, began);
  return absl::OkStatus();
}

}  // namespace replayring
