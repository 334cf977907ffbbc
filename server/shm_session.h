#pragma once

#include "core/database.h"
#include "proto/shm_socket.h"

namespace replayring {

// Answers one connection's requests until it ends.
void ServeShmConnection(Database& database, ShmSocket& socket);

}  // namespace replayring
