// Which user of this host is at the other end of a connection.
#pragma once

#include "absl/status/status.h"

namespace replayring {

// For a TCP or Unix socket. It is PermissionDenied unless the other end is a process of this host that runs as this
// process's user or as root. It is Unavailable if the system cannot say just now.
absl::Status CheckOwnUser(int socket);

}  // namespace replayring
