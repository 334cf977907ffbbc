#pragma once

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "replayring/batch.h"
#include "replayring/timeout.h"

namespace replayring {

class StreamImpl;

// An endless sequence of batches, drawn ahead of use on threads of its own. Thread-safe.
template <typename Item>
class Stream {
 public:
  explicit Stream(std::shared_ptr<StreamImpl> impl) : impl_(std::move(impl)) {}
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&&) noexcept = default;
  ~Stream() = default;

  // The default timeout is the stream's. The stream survives errors, and skips no batch because of them: the next
  // call tries again. Once closed, it returns OutOfRange.
  absl::StatusOr<Item> Next(Timeout timeout = {});

  // Drops the prefetched batches, or puts them back in their queue, and ends a Next() that waits in another thread.
  void Close();

 private:
  std::shared_ptr<StreamImpl> impl_;
};

using BatchStream = Stream<Batch>;
using TransitionStream = Stream<Transitions>;

}  // namespace replayring
