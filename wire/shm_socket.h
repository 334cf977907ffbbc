// One connection of the protocol in shm.proto: framed messages, with file descriptors attached.
#pragma once

#include <sys/un.h>

#include <cstddef>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "core/os/file_descriptor.h"
#include "wire/message_stream.h"

namespace replayring {

absl::StatusOr<sockaddr_un> UnixAddress(const std::string& path);

// Unavailable if the listener is too busy to accept just now, NotFound if nothing listens there, and
// PermissionDenied if the system forbids it.
absl::StatusOr<FileDescriptor> ConnectUnix(const std::string& path);

// Used by one thread at a time, except for Shutdown(). After an error it is of no more use; Unavailable means that
// the other end is gone.
class ShmSocket {
 public:
  // `on_tick` runs once a Wait::kTick while an operation waits, and can end it. Without one, a wait never wakes up.
  explicit ShmSocket(FileDescriptor socket, std::function<absl::Status()> on_tick = {})
      : socket_(std::move(socket)), on_tick_(std::move(on_tick)) {}

  absl::Status Write(const Header& message, const FileDescriptor& attached = {});
  absl::Status Read(Header& message);
  // The last descriptor that arrived, if it hasn't been taken. It is there once its message has been read.
  FileDescriptor TakeAttached() { return std::move(attached_); }

  bool HungUp() const;
  // Ends the connection, and with it any operation in progress.
  void Shutdown() const;

 private:
  absl::Status Await(int events) const;
  absl::Status ReceiveUpTo(size_t bytes);

  const FileDescriptor socket_;
  const std::function<absl::Status()> on_tick_;
  FileDescriptor attached_;
  std::string outgoing_;
  std::string incoming_;
  size_t received_ = 0;  // The part of `incoming_` that is filled.
};

}  // namespace replayring
