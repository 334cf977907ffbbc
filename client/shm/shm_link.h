// One connection to a server's shared-memory socket, with the slots that it has mapped.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/grpc/channel.h"
#include "client/shm/mapped_slots.h"
#include "core/base/wait.h"
#include "core/memory/buffer_pool.h"
#include "core/request/query.h"
#include "replayring/v1/shm.pb.h"
#include "wire/shm_socket.h"

namespace replayring {

// Used by one thread at a time. Its batches may die on any thread, and may outlive it.
class ShmLink {
 public:
  // The errors are those of ConnectUnix and of the wait.
  static absl::StatusOr<std::unique_ptr<ShmLink>> Open(const v1::GetServerResponse& server, const Channel& channel,
                                                       Wait& wait);

  // A batch that the link may not keep in its slot is copied into `pool`. `hold` may be null.
  absl::StatusOr<BatchData> Sample(const Query& query, const v1::Hold* hold, BufferPool& pool, Wait& wait);
  // Sends confirmations, to which the server gives no answer.
  absl::Status Confirm(const v1::Hold& hold, Wait& wait);
  absl::Status Update(const v1::UpdateRequest& update, const Payload& payload, Wait& wait);
  // Whether another request can follow the last.
  bool usable() const { return usable_; }
  // Whether the server holds the last batch.
  bool held() const { return response_.held(); }
  // Whether the last batch failed because this process cannot use the table's GPU. Nothing was drawn.
  bool lacks_gpu() const { return lacks_gpu_; }

 private:
  ShmLink(FileDescriptor socket, const Channel& channel);
  void Bind(Wait& wait);
  absl::Status OnTick();
  absl::Status Exchange(absl::FunctionRef<absl::Status()> take_answer);
  absl::Status AwaitResponse();

  const std::string address_;
  const std::string token_;
  ShmSocket socket_;
  MappedSlots slots_;
  std::vector<std::string> gpus_;  // The UUIDs of those that it has opened.
  v1::ShmRequest request_;
  v1::ShmResponse response_;
  bool usable_ = true;
  bool lacks_gpu_ = false;

  // Of the request in progress.
  Wait* wait_ = nullptr;
  Clock::time_point last_heard_;  // Or later, while the server has said that it is busy.
  std::string waiting_;
};

}  // namespace replayring
