#pragma once

#include "proto/shm_socket.h"
#include "server/service.h"

namespace replayring {

// Answers one connection's requests until it ends.
void ServeShmConnection(const Service& service, ShmSocket& socket);

}  // namespace replayring
