// Where a failed allocation becomes an error.
//
// Code inside the libraries lets std::bad_alloc propagate, and changes nothing until all that it needs is allocated.
// Each public function, each request and each round of a background thread runs inside CatchOutOfMemory().
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace replayring {

// Whom the error names. A message that may travel to a client has to say that it is the server's.
enum class Blame : uint8_t { kThisProcess, kServer };

// The part of CatchOutOfMemory() that is not a template. Failure injection looks for it on the stack.
absl::Status RunUnlessOutOfMemory(absl::FunctionRef<void()> work, Blame blame);

// Returns the Status or StatusOr that `work` returns, or OK if it returns nothing. If `work` throws because it could
// not allocate memory or start a thread, the result is ResourceExhausted. Making that error allocates nothing.
template <typename Work>
auto CatchOutOfMemory(Work&& work, Blame blame = Blame::kThisProcess) {
  using Result = std::invoke_result_t<Work>;
  if constexpr (std::is_void_v<Result>) {
    return RunUnlessOutOfMemory(work, blame);
  } else {
    std::optional<Result> result;
    absl::Status failure = RunUnlessOutOfMemory([&] { result.emplace(work()); }, blame);
    return result ? *std::move(result) : Result(std::move(failure));
  }
}

}  // namespace replayring
