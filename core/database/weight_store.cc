#include "core/database/weight_store.h"

#include <algorithm>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/memory/buffer_pool.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

int64_t ChargeFor(const Arrays& arrays) {
  constexpr int64_t kForEachArray = 1024;  // This covers its name and its shape.
  int64_t data = 0;
  for (const auto& [name, array] : arrays) data = SizeSum(data, RoundUp(array.size_bytes(), kCacheLine));
  return SizeSum(BufferPool::ExactSize(data), kForEachArray * std::ssize(arrays));
}

}  // namespace

absl::StatusOr<int64_t> WeightStore::Publish(std::string_view name, Arrays arrays, uint64_t request_id,
                                             int64_t least_version) {
  RR_RETURN_IF_ERROR(CheckWeights(name, arrays));
  RR_RETURN_IF_ERROR(CheckRange("least_version", least_version, 0, kHugeSize));
  const int64_t bytes = SizeSum(ChargeFor(arrays), sizeof(Entry));

  const MutexLock publishing(publishing_);
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(closed_);
  const auto existing = entries_.find(name);
  if (existing != entries_.end() && request_id != 0) {
    for (const auto& [id, given] : existing->second.requests) {
      if (id == request_id) return given;
    }
  }
  if (existing == entries_.end() && std::ssize(entries_) >= kMaxWeightSets) {
    return ResourceExhausted("weights {}: a server keeps weights under at most {} names", Quote(name), kMaxWeightSets);
  }
  absl::StatusOr<Reservation> reservation =
      budget_->ReserveStorage(bytes, existing != entries_.end() ? existing->second.bytes : 0);
  if (!reservation.ok()) return Within("weights " + Quote(name), reservation.status());

  const int64_t last = existing != entries_.end() ? existing->second.newest.version : 0;
  const int64_t version = std::max({last + 1, Inherited(name) + 1, least_version});
  if (record_ != nullptr) {
    const MutexUnlock unlock(mutex_);
    record_->Reserve(name, version);
  }
  Entry& entry = entries_[std::string(name)];  // This is the last step that can fail.
  entry.newest = {version, std::move(arrays)};
  entry.bytes = bytes;
  entry.reservation = *std::move(reservation);
  std::shift_right(entry.requests.begin(), entry.requests.end(), 1);
  entry.requests.front() = {request_id, version};
  published_.NotifyAll();
  return entry.newest.version;
}

absl::StatusOr<WeightSet> WeightStore::Fetch(std::string_view name, int64_t newer_than, Wait& wait,
                                             bool from_other_run) {
  RR_RETURN_IF_ERROR(CheckName("weights", name));
  if (newer_than < 0) return InvalidArgument("newer_than must be 0 or more, got {}", newer_than);
  const MutexLock lock(mutex_);
  if (from_other_run && newer_than > Inherited(name)) newer_than = 0;
  for (;;) {
    RR_RETURN_IF_ERROR(closed_);
    const auto entry = entries_.find(name);
    const int64_t version = entry != entries_.end() ? entry->second.newest.version : 0;
    if (version > newer_than) return entry->second.newest;
    RR_RETURN_IF_ERROR(wait.Block(mutex_, published_, [&] {
      if (version == 0) return Obstacle{fmt::format("weights {}: nothing has been published yet", Quote(name))};
      return Obstacle{
          fmt::format("weights {}: no version above {} yet (the newest is {})", Quote(name), newer_than, version)};
    }));
  }
}

std::vector<NamedWeights> WeightStore::All() const {
  const MutexLock lock(mutex_);
  std::vector<NamedWeights> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) all.push_back({name, entry.newest});
  return all;
}

absl::Status WeightStore::Restore(NamedWeights saved) {
  RR_RETURN_IF_ERROR(Publish(saved.name, std::move(saved.weights.arrays), /*request_id=*/0).status());
  const MutexLock lock(mutex_);
  inherited_[saved.name] = entries_[saved.name].newest.version = saved.weights.version;
  return absl::OkStatus();
}

void WeightStore::CountOnFrom(std::unique_ptr<VersionFile> record) {
  const MutexLock publishing(publishing_);
  const MutexLock lock(mutex_);
  for (const auto& [name, version] : record->Read()) inherited_[name] = std::max(Inherited(name), version);
  record_ = std::move(record);
}

int64_t WeightStore::Inherited(std::string_view name) const {
  const auto found = inherited_.find(name);
  return found != inherited_.end() ? found->second : 0;
}

void WeightStore::Close(const absl::Status& reason) {
  const MutexLock publishing(publishing_);
  record_.reset();
  const MutexLock lock(mutex_);
  closed_ = reason;
  published_.NotifyAll();
}

void WeightStore::Clear() {
  const MutexLock lock(mutex_);
  entries_.clear();
}

}  // namespace replayring
