#pragma once

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "replayring/batch.h"
#include "replayring/timeout.h"

namespace replayring {

// An endless sequence of batches, drawn ahead of use on a thread of its own. Thread-safe.
class BatchStream {
 public:
  class Impl;
  explicit BatchStream(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  BatchStream(BatchStream&&) = default;
  BatchStream& operator=(BatchStream&&) = default;
  ~BatchStream() = default;

  // The default timeout is the stream's. The stream survives DeadlineExceeded, Unavailable, NotFound and Cancelled, and
  // skips no batch because of them. Any other error is final. Once closed, it returns OutOfRange.
  absl::StatusOr<Batch> Next(Timeout timeout = {});

  // Drops the prefetched batches, and ends a Next() that waits in another thread.
  void Close();

 private:
  std::shared_ptr<Impl> impl_;
};

}  // namespace replayring
