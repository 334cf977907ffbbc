#include "core/fork.h"

#include <pthread.h>

#include <atomic>

namespace replayring {
namespace {

// How many forks lie between the first process and this one. Cheaper to read than the process id.
std::atomic<uint64_t> generation{0};
std::atomic<uint64_t> forks_begun{0};
std::atomic<uint64_t> forks_ended{0};

void CountForks() {
  const auto in_child = [] {
    ++generation;
    forks_ended = forks_begun.load();
  };
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork([] { ++forks_begun; }, [] { ++forks_ended; }, in_child);
}

}  // namespace

ForkWatch::ForkWatch() {
  CountForks();
  forks_ended_ = forks_ended;
}

bool ForkWatch::saw_fork() const { return forks_begun != forks_ended_; }

ForkGuard::ForkGuard() {
  CountForks();
  generation_ = generation.load(std::memory_order_relaxed);
}

bool ForkGuard::forked() const { return generation.load(std::memory_order_relaxed) != generation_; }

absl::Status ForkGuard::Check() const {
  if (!forked()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "replayring cannot be used in a process made by fork after its parent connected or started a server; start "
      "the process with \"spawn\" or \"forkserver\", or fork first");
}

}  // namespace replayring
