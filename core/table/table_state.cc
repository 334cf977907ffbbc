#include "core/table/table_state.h"

#include "core/base/log.h"
#include "core/base/status.h"

namespace replayring {

absl::Status TableState::Fail(const absl::Status& cause) {
  closed = failure = absl::Status(absl::StatusCode::kFailedPrecondition, "");  // There may be no memory for a message.
  waiters.WakeAll();
  closed = failure = FailedPrecondition("{}: its steps are lost, because the GPU failed: {}", Label(table),
                                        cause.message().empty() ? "the server ran out of memory" : Message(cause));
  LogWarning(Message(closed));
  return closed;
}

}  // namespace replayring
