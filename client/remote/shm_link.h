// One connection to a server's shared-memory socket, with the slots that it has mapped.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>

#include "absl/status/statusor.h"
#include "core/buffer_pool.h"
#include "core/query.h"
#include "core/shared_memory.h"
#include "core/wait.h"
#include "proto/shm_socket.h"
#include "replayring/v1/shm.pb.h"

namespace replayring {

// Used by one thread at a time. Its batches may die on any thread, and may outlive it.
class ShmLink {
 public:
  // `address` names the server in messages. The errors are those of ConnectUnix and of the wait.
  static absl::StatusOr<std::unique_ptr<ShmLink>> Open(const v1::GetServerResponse& server, std::string address,
                                                       Wait& wait);

  // A batch that the link may not keep in its slot is copied into `pool`.
  absl::StatusOr<BatchData> Sample(const Query& query, BufferPool& pool, Wait& wait);
  absl::Status Update(const v1::UpdateRequest& update, const Payload& payload, Wait& wait);
  // Whether another request can follow the last.
  bool usable() const { return usable_; }

 private:
  class Returns;

  ShmLink(FileDescriptor socket, std::string address);
  void Bind(Wait& wait);
  absl::Status OnTick();
  absl::StatusOr<WholePayload> Exchange(BufferPool* pool);
  absl::Status AwaitResponse();
  absl::StatusOr<WholePayload> TakeSlot(BufferPool& pool);

  const std::string address_;
  const std::shared_ptr<Returns> returns_;
  ShmSocket socket_;
  std::unordered_map<uint64_t, std::shared_ptr<SharedMapping>> slots_;
  v1::ShmRequest request_;
  v1::ShmResponse response_;
  bool usable_ = true;

  // Of the request in progress.
  Wait* wait_ = nullptr;
  Clock::time_point last_heard_;  // Or later, while the server has said that it is busy.
  std::string waiting_;
};

}  // namespace replayring
