// Runs a scenario once for each point at which it can fail.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tests/injection/injector.h"

namespace replayring::test {

// One run of a scenario. The scenario prepares its server, calls one of these methods once, and checks what is left.
class Trial {
 public:
  explicit Trial(const FailurePoint& point) : point_(point) {}

  // Runs `call` with the failure, and returns whether it succeeded. The test fails if `call` throws, or if it returns
  // an error that doesn't fit the fault.
  bool Call(absl::FunctionRef<absl::Status()> call) const;
  // Has only the other threads meet the failure, and returns once `done` is true.
  void Await(absl::FunctionRef<bool()> done) const;

 private:
  const FailurePoint point_;
};

// Fails the nth allocation of `scenario` for n = 1, 2, ... until it makes fewer than n, and likewise the nth system
// call. It does both twice: with one failure, and with all from the nth on. Unless the environment has
// REPLAYRING_FAIL_EVERYWHERE, it tries only a seeded share of the numbers.
void Sweep(absl::FunctionRef<void(const Trial&)> scenario);

// For ClientOptions::interrupted. It ends a lasting failure when a call has been waiting for that to pass.
bool EndFailureIfAwaited();

// Returns once `done` is true, and throws if that takes a minute.
void WaitUntil(absl::FunctionRef<bool()> done);

}  // namespace replayring::test
