// `replayring checkpoint`: has a server save, and waits for that.
#include "cli/commands.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {

absl::Status TakeCheckpoint(const RemoteFlags& flags, const std::optional<std::string>& name) {
  RR_ASSIGN_OR_RETURN(const Client client, Connect(flags.address, flags.ToOptions()));
  const Timeout timeout = flags.timeout.value_or(Timeout::Forever().seconds());
  RR_ASSIGN_OR_RETURN(const std::string path, name ? client.Checkpoint(*name, timeout) : client.Checkpoint(timeout));
  fmt::print("saved {}\n", IsPrintable(path) ? path : Quote(path));
  return absl::OkStatus();
}

}  // namespace replayring
