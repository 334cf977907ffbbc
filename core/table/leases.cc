#include "core/table/leases.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {

absl::StatusOr<Leases::Lease*> Leases::Acquire(const LeaseRequest& request) {
  RR_CHECK(request.writer_id != 0);
  if (Lease* lease = Renew(request.writer_id)) return lease;
  std::vector<int64_t> envs = request.envs;
  if (envs.empty()) {
    RR_ASSIGN_OR_RETURN(envs, LowestFree(request));
  } else {
    RR_RETURN_IF_ERROR(CheckFree(envs));
  }
  Lease made{.envs = std::move(envs), .expires = request.expires, .progress = Former(request.writer_id)};
  Lease& lease = leases_.emplace(request.writer_id, std::move(made)).first->second;
  for (const int64_t env : lease.envs) {
    owners_[env] = request.writer_id;
    if (!expected_.empty()) expected_[env] = 0;
    if (!std::exchange(ever_leased_[env], true)) ++ever_leased_count_;
  }
  while (lowest_free_ < std::ssize(owners_) && owners_[lowest_free_] != 0) ++lowest_free_;
  leased_ += std::ssize(lease.envs);
  expired_.erase(request.writer_id);
  return &lease;
}

absl::StatusOr<std::vector<int64_t>> Leases::LowestFree(const LeaseRequest& request) const {
  const int64_t count = request.count;
  if (count < 1 || count > std::ssize(owners_)) {
    return InvalidArgument("a writer takes from 1 to {} environments, got {}", owners_.size(), count);
  }
  std::vector<int64_t> envs;
  const auto take = [&](bool expected) {
    for (int64_t env = lowest_free_; env < std::ssize(owners_) && std::ssize(envs) < count; ++env) {
      if (owners_[env] == 0 && expected == (!expected_.empty() && expected_[env] != 0)) envs.push_back(env);
    }
    return std::ssize(envs) == count;
  };
  if (take(/*expected=*/false)) return envs;
  if (!take(/*expected=*/true)) {
    return FailedPrecondition("asked for {}, but other writers have leased all but {} of {}",
                              Count(count, "environment"), envs.size(), owners_.size());
  }
  // An idle writer learns of the restart from its next heartbeat, within a quarter of a lease.
  if (request.expires && ticks_ < kTicksToExpire / 2) {
    return Unavailable("the server has just restarted, and its writers may yet come back for their environments");
  }
  std::ranges::sort(envs);
  return envs;
}

std::vector<uint64_t> Leases::RemoteOwners() const {
  std::vector<uint64_t> owners = expected_;
  owners.resize(owners_.size());
  for (const auto& [writer_id, lease] : leases_) {
    for (const int64_t env : lease.envs) owners[env] = lease.expires ? writer_id : 0;
  }
  return owners;
}

absl::Status Leases::CheckFree(std::span<const int64_t> envs) const {
  for (const int64_t env : envs) {
    if (env < 0 || env >= std::ssize(owners_)) {
      return InvalidArgument("environment ids run from 0 to {}, got {}", owners_.size() - 1, env);
    }
  }
  std::vector<int64_t> sorted(envs.begin(), envs.end());
  std::ranges::sort(sorted);
  if (const auto twin = std::ranges::adjacent_find(sorted); twin != sorted.end()) {
    return InvalidArgument("environment {} is listed twice", *twin);
  }
  for (const int64_t env : envs) {
    if (owners_[env] != 0) {
      return FailedPrecondition("environment {} is leased to another writer, until that closes or its lease expires",
                                env);
    }
  }
  return absl::OkStatus();
}

Leases::Lease* Leases::Find(uint64_t writer_id) {
  const auto found = leases_.find(writer_id);
  return found != leases_.end() ? &found->second : nullptr;
}

Leases::Lease* Leases::Renew(uint64_t writer_id) {
  Lease* const lease = Find(writer_id);
  if (lease != nullptr) lease->silent_ticks = 0;
  return lease;
}

absl::StatusOr<Leases::Lease*> Leases::Revive(const LeaseRequest& request) {
  const Expired before = expired_.at(request.writer_id);
  absl::StatusOr<Lease*> lease = Acquire(request);
  if (!lease.ok()) return Within("the writer's lease expired", lease.status());
  (*lease)->sequence = before.sequence;
  (*lease)->revivals = before.revivals + 1;
  return lease;
}

std::vector<int64_t> Leases::Release(uint64_t writer_id, bool expired) {
  if (!expired) expired_.erase(writer_id);
  Lease* const lease = Find(writer_id);
  if (lease == nullptr) return {};
  if (lease->expires) Remember(lease->progress);
  if (expired) expired_[writer_id] = {lease->sequence, lease->revivals};
  std::vector<int64_t> envs = std::move(lease->envs);
  leases_.erase(writer_id);
  for (const int64_t env : envs) {
    owners_[env] = 0;
    lowest_free_ = std::min(lowest_free_, env);
  }
  leased_ -= std::ssize(envs);
  last_release_ = Clock::now();
  return envs;
}

bool Leases::MayGainWriter() const {
  constexpr auto kToReopenAWriter = std::chrono::seconds(1);
  const int64_t num_envs = std::ssize(owners_);
  return ever_leased_count_ < num_envs || (leased_ < num_envs && Clock::now() < last_release_ + kToReopenAWriter);
}

void Leases::CountAppend(Lease& lease, int64_t steps) {
  constexpr int64_t kAppendsToFade = 512;  // Of the busiest writer.
  ++lease.sequence;
  lease.progress = {lease.progress.writer_id, 0, lease.progress.steps + steps};
  if (++lease.recent_appends < kAppendsToFade) return;
  for (auto& [writer_id, each] : leases_) each.recent_appends /= 2;
}

double Leases::BusyWriters() const {
  int64_t sum = 0;
  int64_t most = 1;
  for (const auto& [writer_id, lease] : leases_) {
    sum += lease.recent_appends;
    most = std::max(most, lease.recent_appends);
  }
  return std::max(1.0, static_cast<double>(sum) / static_cast<double>(most));
}

std::vector<WriterProgress> Leases::Progress(uint64_t this_run) const {
  std::vector<WriterProgress> all;
  for (const uint64_t writer_id : former_order_) {
    if (!Has(writer_id)) all.push_back(Former(writer_id));
  }
  for (const auto& [writer_id, lease] : leases_) {
    if (lease.expires) all.push_back(lease.progress);
  }
  for (WriterProgress& progress : all) progress.run_id = progress.run_id != 0 ? progress.run_id : this_run;
  return all;
}

void Leases::Remember(const WriterProgress& progress) {
  if (!former_.contains(progress.writer_id)) {
    // Whichever of the two allocations fails, the map and the list still agree.
    std::map<uint64_t, WriterProgress> added = {{progress.writer_id, progress}};
    former_order_.push_back(progress.writer_id);
    former_.merge(added);
  }
  former_.at(progress.writer_id) = progress;
  // After a restart, every environment may have a writer on its way back.
  if (std::ssize(former_order_) <= std::max(kRememberedWriters, std::ssize(owners_))) return;
  former_.erase(former_order_.front());
  expired_.erase(former_order_.front());
  former_order_.pop_front();
}

WriterProgress Leases::Former(uint64_t writer_id) const {
  const auto found = former_.find(writer_id);
  return found != former_.end() ? found->second : WriterProgress{writer_id};
}

std::vector<uint64_t> Leases::Tick() {
  if (!expected_.empty() && ++ticks_ > kTicksToExpire) expected_ = {};
  std::vector<uint64_t> expired;
  for (auto& [writer_id, lease] : leases_) {
    if (lease.expires && !lease.appending && lease.keep_alive.use_count() == 1 && ++lease.silent_ticks > kTicksToExpire)
      expired.push_back(writer_id);
  }
  return expired;
}

}  // namespace replayring
