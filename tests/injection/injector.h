// Makes the nth allocation or system call of this process fail, on whichever thread it happens.
//
// The executable replaces operator new and the C library's file, mapping and thread calls. A call counts only if
// replayring makes it, directly or through the standard library, fmt or absl::Status. gRPC ends the process when an
// allocation fails, and neither it nor Protobuf nor oneTBB can be unwound safely, so their own calls never fail.
#pragma once

#include <cstdint>
#include <string>

namespace replayring::test {

enum class Fault : uint8_t { kAllocation, kSystemCall };

struct FailurePoint {
  Fault fault;
  int64_t nth;   // Counts from 1.
  bool lasting;  // If set, all later calls of that kind fail too.
};

void StartInjecting(const FailurePoint& point);
void StopInjecting();

// Returns how many calls have failed since StartInjecting().
int64_t InjectedFailures();
// Returns a command that prints where the first of them was made.
std::string LocateFirstFailure();

// While this lives, the calls of the thread that made it neither fail nor count.
class SparedThread {
 public:
  SparedThread();
  SparedThread(const SparedThread&) = delete;
  SparedThread& operator=(const SparedThread&) = delete;
  ~SparedThread();
};

}  // namespace replayring::test
