#pragma once

#include "server/service.h"
#include "wire/shm_socket.h"

namespace replayring {

// Answers one connection's requests until it ends.
void ServeShmConnection(const Service& service, ShmSocket& socket);

}  // namespace replayring
