#include "core/base/out_of_memory.h"

#include <new>
#include <system_error>

#include "core/base/status.h"

namespace replayring {
namespace {

struct ShortageErrors {
  explicit ShortageErrors(const char* who)
      : memory(ResourceExhausted("{} ran out of memory", who)),
        threads(
            ResourceExhausted("{} cannot start a thread: it is out of memory, or at its limit (see ulimit -u)", who)) {}

  absl::Status memory;
  absl::Status threads;
};

// Copying a status only counts a reference. These are never destroyed, because threads may still run during exit.
const ShortageErrors& ErrorsBlaming(Blame blame) {
  static const auto* const kOfThisProcess = new ShortageErrors("this process");
  static const auto* const kOfServer = new ShortageErrors("the server");
  return blame == Blame::kServer ? *kOfServer : *kOfThisProcess;
}

// The errors are made when the library is loaded, while there is still memory for them.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
[[maybe_unused]] const ShortageErrors& made_in_advance = ErrorsBlaming(Blame::kServer);

}  // namespace

[[gnu::noinline]] absl::Status RunUnlessOutOfMemory(absl::FunctionRef<void()> work, Blame blame) {
  try {
    work();
    return absl::OkStatus();
  } catch (const std::bad_alloc&) {
    return ErrorsBlaming(blame).memory;
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again) throw;
    return ErrorsBlaming(blame).threads;
  }
}

}  // namespace replayring
