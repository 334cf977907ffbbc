#pragma once

#include <utility>

#include "core/os/fork.h"

namespace replayring {

// Closes its descriptor, unless that is negative, as a failed system call's result is.
//
// A forked child closes it at once. Its copy of a socket would otherwise hide this process's death from the peer.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  // Takes over `fd`, and closes it even if this throws.
  explicit FileDescriptor(int fd);
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)), guard_(other.guard_) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(guard_, other.guard_);
    return *this;
  }
  ~FileDescriptor();

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }

 private:
  int fd_ = -1;
  ForkGuard guard_;
};

}  // namespace replayring
