#include "client/shards/shard_set.h"

#include <algorithm>

#include "core/base/out_of_memory.h"
#include "core/base/status.h"

namespace replayring {

ShardSet::ShardSet(const std::vector<std::shared_ptr<Channel>>& channels) {
  for (const std::shared_ptr<Channel>& channel : channels) {
    all_.push_back(shards_.emplace_back(std::make_unique<Shard>(all_.size(), channel)).get());
  }
}

absl::StatusOr<ShardSet::Shards> ShardSet::Live(Wait& wait) const {
  for (Shards live;;) {
    std::ranges::remove_copy_if(all_, std::back_inserter(live), &Shard::lost);
    if (!live.empty()) return live;
    RR_RETURN_IF_ERROR(wait.Pause({"no shard answers; " + all_.front()->obstacle().reason, /*server_lost=*/true}));
  }
}

absl::StatusOr<std::vector<absl::Status>> ShardSet::Run(const Shards& shards, double seconds, Wait& wait, Task task) {
  std::vector<absl::Status> results(shards.size());
  std::atomic<bool> cancelled = false;
  Mutex mutex;
  CondVar done;
  size_t running = 0;
  const auto run = [&](size_t i) {
    Shard& shard = *shards[i];
    results[i] = CatchOutOfMemory([&] {
      return Within(shard.label(),
                    shard.Call(seconds, cancelled, [&](Wait& shard_wait) { return task(shard, shard_wait); }));
    });
    const MutexLock lock(mutex);
    if (--running == 0) done.NotifyAll();
  };
  // The tasks refer to this call's variables, so no error may end it before they have all ended.
  const MutexLock lock(mutex);
  absl::Status status = CatchOutOfMemory([&] {
    for (; running < shards.size(); ++running) threads_.Start([&run, i = running] { run(i); });
  });
  while (running > 0) {
    cancelled = !status.ok();
    done.WaitUntil(mutex, Clock::now() + Wait::kTick);
    if (running == 0 || !status.ok()) continue;
    const MutexUnlock unlock(mutex);
    status = CatchOutOfMemory([&] { return wait.Tick({"the shards have not all answered"}); });
  }
  RR_RETURN_IF_ERROR(status);
  return results;
}

absl::Status ShardSet::OnEach(Shards shards, Wait& wait, Task task) {
  for (;;) {
    Shards live;
    Shards left;
    for (Shard* shard : shards) (shard->lost() ? left : live).push_back(shard);
    RR_ASSIGN_OR_RETURN(const auto results, Run(live, wait.remaining_seconds(), wait, task));
    for (size_t i = 0; i < live.size(); ++i) {
      if (!absl::IsUnavailable(results[i])) {
        RR_RETURN_IF_ERROR(results[i]);
      } else {
        left.push_back(live[i]);
      }
    }
    if (left.empty()) return absl::OkStatus();
    RR_RETURN_IF_ERROR(wait.Pause(left.front()->obstacle()));
    shards = std::move(left);
  }
}

absl::StatusOr<ShardSet::Shards> ShardSet::OnLive(const std::string& table, Wait& wait, Task task) {
  for (;;) {
    RR_ASSIGN_OR_RETURN(const Shards live, Live(wait));
    RR_ASSIGN_OR_RETURN(const auto results, Run(live, Wait::kEndless, wait, task));
    Shards served;
    absl::Status missing;
    for (size_t i = 0; i < live.size(); ++i) {
      if (results[i].ok()) {
        served.push_back(live[i]);
      } else if (absl::IsNotFound(results[i])) {
        missing.Update(results[i]);
      } else if (!absl::IsUnavailable(results[i])) {
        return results[i];
      }
    }
    if (served.empty()) {
      RR_RETURN_IF_ERROR(missing);
      RR_RETURN_IF_ERROR(wait.Pause(live.front()->obstacle()));
      continue;
    }
    for (size_t i = 0; i < live.size(); ++i) {
      if (!absl::IsUnavailable(results[i])) live[i]->NoteMissing(table, !results[i].ok());
    }
    return served;
  }
}

}  // namespace replayring
