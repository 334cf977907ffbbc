// Which writer may append to which environment, and how far each has come.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/device/plan.h"
#include "core/memory/arena.h"

namespace replayring {

struct LeaseRequest {
  uint64_t writer_id = 0;  // Chosen by the writer, and never used for a second lease.
  int64_t count = 0;       // The lowest free environments, if `envs` is empty.
  std::vector<int64_t> envs = {};
  bool expires = true;  // A writer in the server's own process cannot go missing.
};

// How many of a writer's steps a table has had, in this run and in those whose checkpoints led to it. From this a
// writer can tell what a restart has lost.
struct WriterProgress {
  uint64_t writer_id = 0;
  uint64_t run_id = 0;  // That stored the last of them. 0 stands for this one.
  int64_t steps = 0;
};

struct LeaseState {
  std::vector<int64_t> envs;
  uint64_t sequence = 0;         // Of the last append stored.
  WriterProgress restored = {};  // What a checkpoint had of the writer.
  uint64_t revivals = 0;
};

// A method that throws std::bad_alloc has changed no lease. Not thread-safe.
//
// Silence is counted in calls to Tick(), not by the clock, so a server that was itself paused blames no writer.
class Leases {
 public:
  static constexpr int kTicksToExpire = 8;
  // How many writers without a lease are remembered. Such a writer may not know yet that it has none.
  static constexpr int64_t kRememberedWriters = 16384;

  struct Lease {
    std::vector<int64_t> envs;
    uint64_t sequence = 0;  // Of the last append stored.
    bool expires = true;
    // One of its appends is being copied. Until that is over the lease stays, and the plan belongs to that append.
    bool appending = false;
    AppendPlan plan = {};
    int silent_ticks = 0;
    uint64_t revivals = 0;  // How often it has expired and been taken up again.
    // A call that the server keeps waiting has a copy of this, and the lease doesn't expire while there is one.
    std::shared_ptr<void> keep_alive = std::make_shared<char>();
    WriterProgress progress = {};
    int64_t recent_appends = 0;  // Older ones count for less and less.
  };

  Leases(int64_t num_envs, Arena& arena) {
    arena.Reserve(owners_, num_envs);
    arena.Reserve(ever_leased_, num_envs);
  }

  // Asking again with the same id returns the same lease. Unavailable means that it is worth asking again soon.
  absl::StatusOr<Lease*> Acquire(const LeaseRequest& request);
  // These return the writer's lease, or null. The second counts as a sign of life.
  Lease* Find(uint64_t writer_id);
  Lease* Renew(uint64_t writer_id);
  // Returns the environments that it frees. After a lease has expired, its writer may turn out to have only been
  // paused.
  std::vector<int64_t> Release(uint64_t writer_id, bool expired);
  bool HasExpired(uint64_t writer_id) const { return expired_.contains(writer_id); }
  // Gives such a writer a lease that goes on with the same sequence numbers, if its environments are still free.
  absl::StatusOr<Lease*> Revive(const LeaseRequest& request);

  bool Owns(uint64_t writer_id, int64_t env) const {
    return env >= 0 && env < std::ssize(owners_) && owners_[env] == writer_id;
  }
  bool Has(uint64_t writer_id) const { return leases_.contains(writer_id); }
  // Whether an environment has never had a writer, or one has just been freed and its actor may open another.
  bool MayGainWriter() const;
  int64_t leased() const { return leased_; }
  int64_t size() const { return std::ssize(leases_); }

  void CountAppend(Lease& lease, int64_t steps);
  // How many writers there are, if one that appends half as often as the busiest counts as half. At least 1.
  double BusyWriters() const;

  // Of the remote writers, present and former.
  std::vector<WriterProgress> Progress(uint64_t this_run) const;
  void Remember(const WriterProgress& progress);
  // By environment: the remote writer that has it or is expected back, or 0.
  std::vector<uint64_t> RemoteOwners() const;
  // Takes that from a checkpoint. Until a lease would have expired, a writer that asks for any free environments gets
  // these last.
  void Expect(std::vector<uint64_t> owners) { expected_ = std::move(owners); }
  // What a writer had before its present lease, or before it lost its last one.
  WriterProgress Former(uint64_t writer_id) const;

  // Returns the writers that have been silent for too long.
  std::vector<uint64_t> Tick();

 private:
  struct Expired {
    uint64_t sequence;
    uint64_t revivals;
  };

  absl::StatusOr<std::vector<int64_t>> LowestFree(const LeaseRequest& request) const;
  absl::Status CheckFree(std::span<const int64_t> envs) const;

  std::unordered_map<uint64_t, Lease> leases_;
  std::map<uint64_t, WriterProgress> former_;
  std::map<uint64_t, Expired> expired_;  // Some of the former writers.
  std::deque<uint64_t> former_order_;    // Oldest first.
  std::span<uint64_t> owners_;           // By environment; 0 if free.
  std::vector<uint64_t> expected_;       // Likewise, or empty.
  int ticks_ = 0;                        // Since Expect().
  std::span<bool> ever_leased_;
  int64_t ever_leased_count_ = 0;
  Clock::time_point last_release_;
  int64_t lowest_free_ = 0;  // No environment below it is free.
  int64_t leased_ = 0;
};

}  // namespace replayring
