#pragma once

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server_builder.h>

#include <memory>
#include <string_view>

#include "core/base/task_threads.h"
#include "server/service.h"

namespace replayring {

// Takes a gRPC server's calls as raw buffers, and serves each on a thread that may block. On the wire every kind of
// method is a bidirectional stream, so one kind of call serves them all.
//
// It uses completion queues and not the callback API. That is no faster, and where gRPC has no polling threads of its
// own, as in release 1.51, the threads that run callbacks sleep for 100 ms after each idle second.
class CallDispatcher {
 public:
  // Every call fails with `refusal`, unless that is OK.
  CallDispatcher(Service service, absl::Status refusal, grpc::ServerBuilder& builder);
  CallDispatcher(const CallDispatcher&) = delete;
  CallDispatcher& operator=(const CallDispatcher&) = delete;
  ~CallDispatcher();

  // Call it once the server has started.
  void Start();
  // Call it once the server has been shut down, and before that is destroyed. Waits for the calls to end.
  void Stop();

 private:
  void AcceptAndServe() noexcept;
  absl::Status Serve(std::string_view path, IncomingCall& call) const;

  const Service service_;
  const absl::Status refusal_;
  grpc::AsyncGenericService generic_;
  const std::unique_ptr<grpc::ServerCompletionQueue> new_calls_;
  TaskThreads threads_;
};

}  // namespace replayring
