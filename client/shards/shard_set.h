#pragma once

#include <memory>
#include <span>
#include <vector>

#include "client/shards/shard.h"
#include "core/base/task_threads.h"

namespace replayring {

// So that environment ids fit in 32 bits.
inline constexpr size_t kMaxShards = 1024;

// Makes a call on several shards at once. Thread-safe.
class ShardSet {
 public:
  using Shards = std::vector<Shard*>;
  using Task = absl::FunctionRef<absl::Status(Shard&, Wait&)>;

  explicit ShardSet(const std::vector<std::shared_ptr<Channel>>& channels);

  const Shards& all() const { return all_; }
  size_t size() const { return all_.size(); }
  // Those that are not lost. If all are, it rides that out.
  absl::StatusOr<Shards> Live(Wait& wait) const;

  // Gives each task a wait of `seconds`, and returns their results in order. Only the hooks of `wait` end it early.
  absl::StatusOr<std::vector<absl::Status>> Run(const Shards& shards, double seconds, Wait& wait, Task task);

  // Rides out the shards that are lost, and returns the first error of any other kind.
  absl::Status OnEach(Shards shards, Wait& wait, Task task);
  // Leaves out those that are lost, and those that lack `table` unless all do. Returns the others, of which there is
  // at least one.
  absl::StatusOr<Shards> OnLive(const std::string& table, Wait& wait, Task task);

 private:
  std::vector<std::unique_ptr<Shard>> shards_;
  Shards all_;
  TaskThreads threads_;
};

}  // namespace replayring
