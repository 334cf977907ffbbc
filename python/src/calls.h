// Calling the C++ library from Python: the GIL, Ctrl-C and errors.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace replayring::python {

namespace nb = nanobind;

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

// For ClientOptions::interrupted: runs Python's signal handlers, and says whether one raised.
bool SignalRaised();

}  // namespace replayring::python
