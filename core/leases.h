// Which writer may append to which environment, and how far each has come.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace replayring {

struct LeaseRequest {
  uint64_t writer_id = 0;  // Chosen by the writer, and never used for a second lease.
  int64_t count = 0;       // The lowest free environments, if `envs` is empty.
  std::vector<int64_t> envs = {};
  bool expires = true;  // A writer in the server's own process cannot go missing.
};

// Not thread-safe.
//
// Silence is counted in calls to Tick(), not by the clock, so a server that was itself paused blames no writer.
class Leases {
 public:
  static constexpr int kTicksToExpire = 8;

  struct Lease {
    std::vector<int64_t> envs;
    uint64_t sequence = 0;  // Of the last append stored.
    bool expires = true;
    int silent_ticks = 0;
    int holds = 0;  // Appends that the server is keeping waiting.
  };

  explicit Leases(int64_t num_envs) : owners_(num_envs), ever_leased_(num_envs), never_leased_(num_envs) {}

  // Asking again with the same id returns the same lease.
  absl::StatusOr<Lease*> Acquire(const LeaseRequest& request);
  // The writer's lease, which counts as a sign of life, or null.
  Lease* Renew(uint64_t writer_id);
  void Release(uint64_t writer_id);

  bool Owns(uint64_t writer_id, int64_t env) const {
    return env >= 0 && env < std::ssize(owners_) && owners_[env] == writer_id;
  }
  bool Has(uint64_t writer_id) const { return leases_.contains(writer_id); }
  // How many environments no writer has had yet.
  int64_t never_leased() const { return never_leased_; }
  bool all_leased() const { return leased_ == std::ssize(owners_); }
  int64_t size() const { return std::ssize(leases_); }

  // Returns the writers that have been silent for too long.
  std::vector<uint64_t> Tick();

 private:
  absl::StatusOr<std::vector<int64_t>> LowestFree(int64_t count) const;
  absl::Status CheckFree(std::span<const int64_t> envs) const;

  std::map<uint64_t, Lease> leases_;
  std::vector<uint64_t> owners_;  // By environment; 0 if free.
  std::vector<bool> ever_leased_;
  int64_t never_leased_;
  int64_t leased_ = 0;
};

}  // namespace replayring
