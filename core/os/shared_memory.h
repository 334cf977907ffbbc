// Memory that two processes map: a memfd, sealed so that neither can shrink it under the other.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "core/os/file_descriptor.h"
#include "core/os/pages.h"

namespace replayring {

// Returns a file with all of its pages allocated.
absl::StatusOr<FileDescriptor> CreateSharedMemory(int64_t bytes);

// All of its pages are present, so using it takes no fault. A forked child never shares it: the child has a copy if
// the mapping was `viewed`, and otherwise nothing.
class SharedMapping {
 public:
  static absl::StatusOr<std::shared_ptr<SharedMapping>> Open(const FileDescriptor& file, int64_t bytes);

  SharedMapping(Buffer memory, int64_t bytes);
  SharedMapping(const SharedMapping&) = delete;
  SharedMapping& operator=(const SharedMapping&) = delete;
  ~SharedMapping();

  const Buffer& memory() const { return memory_; }
  int64_t bytes() const { return bytes_; }
  void set_viewed(bool viewed) { viewed_ = viewed; }

 private:
  struct ForkSteps;

  const Buffer memory_;
  const int64_t bytes_;
  std::atomic<bool> viewed_ = false;
  void* for_child_ = nullptr;  // Holds the child's copy while a fork is in progress.
};

}  // namespace replayring
