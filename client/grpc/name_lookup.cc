#include "client/grpc/name_lookup.h"

#include "core/base/text.h"

namespace replayring {

absl::Status TickLookup(const std::string& host, Clock::time_point since, Wait& wait) {
  constexpr auto kLeastTime = std::chrono::milliseconds(500);  // So that a timeout of 0 can poll.
  const Obstacle obstacle{fmt::format("the name server has not answered for {}", Quote(host)), /*server_lost=*/true};
  return Clock::now() >= std::max(wait.deadline(), since + kLeastTime) ? wait.GiveUp(obstacle) : wait.Tick(obstacle);
}

HostAddresses::HostAddresses(HostPort host)
    : host_(std::move(host)), known_(Resolve(host_, /*numeric=*/true)), fixed_(!known_.empty()) {}

absl::StatusOr<std::vector<SocketAddress>> HostAddresses::Get(Wait& wait) {
  constexpr auto kBetweenLookups = std::chrono::seconds(1);
  std::shared_future<std::vector<SocketAddress>> lookup;
  {
    const MutexLock lock(mutex_);
    CollectLookup();
    if (!fixed_ && !lookup_.valid() && Clock::now() >= next_lookup_) {
      next_lookup_ = Clock::now() + kBetweenLookups;
      lookup_ = StartLookup([host = host_] { return Resolve(host); });
    }
    if (!known_.empty()) return known_;
    lookup = lookup_;
  }
  if (lookup.valid()) RR_RETURN_IF_ERROR(AwaitLookup(lookup, host_.host, wait).status());
  std::vector<SocketAddress> found = Known();
  if (found.empty()) return Unavailable("the name {} is unknown", Quote(host_.host));
  return found;
}

std::vector<SocketAddress> HostAddresses::Known() {
  const MutexLock lock(mutex_);
  CollectLookup();
  return known_;
}

// A name that has stopped resolving keeps its addresses: the resolver is more likely at fault than the server.
void HostAddresses::CollectLookup() {
  if (!lookup_.valid() || lookup_.wait_for(Clock::duration::zero()) != std::future_status::ready) return;
  const auto finished = std::exchange(lookup_, {});  // get() throws if the lookup ran out of memory.
  if (!finished.get().empty()) known_ = finished.get();
}

}  // namespace replayring
