#include "core/os/file_descriptor.h"

#include <unistd.h>

#include "absl/cleanup/cleanup.h"
#include "core/os/fork_set.h"

namespace replayring {
namespace {

struct CloseInChild {
  using Item = int;
  static void Before(int /*fd*/) {}
  static void InParent(int /*fd*/) {}
  static void InChild(int fd) { close(fd); }
};

}  // namespace

FileDescriptor::FileDescriptor(int fd) : fd_(fd) {
  if (!valid()) return;
  absl::Cleanup undo = [fd] { close(fd); };
  ForkSet<CloseInChild>::Add(fd);
  std::move(undo).Cancel();
}

FileDescriptor::~FileDescriptor() {
  if (!valid() || guard_.forked()) return;
  ForkSet<CloseInChild>::Remove(fd_);
  close(fd_);
}

}  // namespace replayring
