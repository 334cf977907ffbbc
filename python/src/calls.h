// Calling the C++ library from Python: the GIL, Ctrl-C and errors.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace replayring::python {

namespace nb = nanobind;

// Makes a call of Python's C API during which the thread may have to take the GIL, as it may in any Python code.
//
// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack. That would
// run destructors without the GIL, and abort at the first noexcept frame. Here it sleeps until the process exits.
template <typename Call>
auto EnterPython(Call call) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      while (!returned) pause();
    }
  } guard;
  const auto result = call();
  guard.returned = true;
  return result;
}

// Calls a function of one of the package's modules.
nb::object CallHelper(const char* module, const char* function, nb::handle first, nb::handle second);

// Makes the package's exception for an error the pending one.
void SetError(const absl::Status& status);

// Raises the package's exception for an error, or the one that a signal handler raised during the call.
void Check(const absl::Status& status);

template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

void WithoutGil(absl::FunctionRef<void()> work);

// Runs `call`, which returns a Status or a StatusOr, without the GIL, and checks the result.
template <typename Call>
auto Blocking(Call call) {
  std::invoke_result_t<Call> result;
  WithoutGil([&] { result = call(); });
  return Check(std::move(result));
}

// Once a signal is ending the process, a thread stops after its next call, unless it is finishing the program's writes.
// Returns whether it was before.
bool SetFinishing(bool value);

// For ClientOptions::warn: issues a Python warning once this thread has the GIL again.
void WarnAfterCall(const std::string& message);

// For ClientOptions::interrupted: runs Python's signal handlers, and says whether one raised.
bool SignalRaised();

}  // namespace replayring::python
