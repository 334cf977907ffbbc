#include "core/os/fork.h"

#include <pthread.h>

#include <atomic>

namespace replayring {
namespace {

// How many forks lie between the first process and this one. Cheaper to read than the process id.
std::atomic<uint64_t> generation{0};

}  // namespace

ForkGuard::ForkGuard() {
  [[maybe_unused]] static const int kRegistered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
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
