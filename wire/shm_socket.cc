#include "wire/shm_socket.h"

#include <google/protobuf/message_lite.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/base/wait.h"
#include "wire/parse.h"

namespace replayring {
namespace {

using FrameLength = uint32_t;
constexpr size_t kFirstBufferBytes = 4096;

// A sendmsg or recvmsg of one piece of memory, with room for one descriptor.
struct Transfer {
  Transfer(char* data, size_t bytes) : piece{data, bytes} {
    header.msg_iov = &piece;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));  // With its padding, a peer could slip a second one in.
  }

  iovec piece;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
};

absl::Status ConnectionEnded() { return Unavailable("the shared-memory connection has ended"); }

}  // namespace

absl::StatusOr<sockaddr_un> UnixAddress(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.empty() || path.size() >= sizeof(address.sun_path) || !IsPrintable(path)) {
    return InvalidArgument("a socket's path is 1 to {} bytes of printable text, got {}", sizeof(address.sun_path) - 1,
                           Quote(path));
  }
  path.copy(address.sun_path, path.size());
  return address;
}

absl::StatusOr<FileDescriptor> ConnectUnix(const std::string& path) {
  RR_ASSIGN_OR_RETURN(const sockaddr_un address, UnixAddress(path));
  FileDescriptor connection(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (connection.valid() &&
      connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    return connection;
  }
  absl::StatusCode code = absl::StatusCode::kPermissionDenied;
  if (errno == EAGAIN || errno == EINTR || errno == ENOMEM || errno == ENOBUFS) code = absl::StatusCode::kUnavailable;
  if (errno == ENOENT || errno == ECONNREFUSED) code = absl::StatusCode::kNotFound;
  if (errno == EMFILE || errno == ENFILE) code = absl::StatusCode::kResourceExhausted;
  const std::string cause = LastError();
  return absl::Status(code, fmt::format("cannot connect to {}: {}", Quote(path), cause));
}

absl::Status ShmSocket::Write(const Header& message, const FileDescriptor& attached) {
  outgoing_.resize(sizeof(FrameLength));
  RR_CHECK(message.AppendToString(&outgoing_));
  const auto length = static_cast<FrameLength>(outgoing_.size() - sizeof(FrameLength));
  std::memcpy(outgoing_.data(), &length, sizeof(length));

  for (size_t sent = 0; sent < outgoing_.size();) {
    Transfer transfer(outgoing_.data() + sent, outgoing_.size() - sent);
    if (sent == 0 && attached.valid()) {
      cmsghdr* control = CMSG_FIRSTHDR(&transfer.header);
      control->cmsg_len = CMSG_LEN(sizeof(int));
      control->cmsg_level = SOL_SOCKET;
      control->cmsg_type = SCM_RIGHTS;
      const int fd = attached.get();
      std::memcpy(CMSG_DATA(control), &fd, sizeof(fd));
    } else {
      transfer.header.msg_controllen = 0;
    }
    const ssize_t count = sendmsg(socket_.get(), &transfer.header, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EAGAIN) return ConnectionEnded();
    if (count < 0) RR_RETURN_IF_ERROR(Await(POLLOUT));
    sent += std::max<ssize_t>(count, 0);
  }
  return absl::OkStatus();
}

absl::Status ShmSocket::Read(Header& message) {
  FrameLength length = 0;
  RR_RETURN_IF_ERROR(ReceiveUpTo(sizeof(length)));
  std::memcpy(&length, incoming_.data(), sizeof(length));
  RR_RETURN_IF_ERROR(CheckHeaderSize(length));
  const size_t end = sizeof(length) + length;
  RR_RETURN_IF_ERROR(ReceiveUpTo(end));
  if (!ParseHeader({incoming_.data() + sizeof(length), length}, message).ok()) {
    return DataLoss("a message on the shared-memory socket is not valid protobuf");
  }
  received_ -= end;
  std::memmove(incoming_.data(), incoming_.data() + end, received_);
  return absl::OkStatus();
}

absl::Status ShmSocket::ReceiveUpTo(size_t bytes) {
  while (received_ < bytes) {
    // The buffer grows with what arrives, not with what a length promises.
    if (received_ == incoming_.size()) incoming_.resize(std::max(kFirstBufferBytes, 2 * received_));
    // A thread asleep in recvmsg would also be woken, for nothing, when the peer reads what was sent to it.
    RR_RETURN_IF_ERROR(Await(POLLIN));
    Transfer transfer(incoming_.data() + received_, incoming_.size() - received_);
    const ssize_t count = recvmsg(socket_.get(), &transfer.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) continue;
    if (count <= 0) return ConnectionEnded();
    received_ += count;
    if (const cmsghdr* control = CMSG_FIRSTHDR(&transfer.header);
        control != nullptr && control->cmsg_type == SCM_RIGHTS) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(control), sizeof(fd));
      attached_ = FileDescriptor(fd);
    }
    if ((transfer.header.msg_flags & MSG_CTRUNC) != 0) {
      return ResourceExhausted("cannot receive shared memory: the process has too many open files");
    }
  }
  return absl::OkStatus();
}

absl::Status ShmSocket::Await(int events) const {
  pollfd watched{socket_.get(), static_cast<int16_t>(events), 0};
  while (poll(&watched, 1, on_tick_ ? static_cast<int>(Wait::kTick.count()) : -1) <= 0) {
    if (on_tick_) RR_RETURN_IF_ERROR(on_tick_());
  }
  return absl::OkStatus();
}

bool ShmSocket::HungUp() const {
  pollfd watched{socket_.get(), POLLRDHUP, 0};
  return poll(&watched, 1, 0) > 0;
}

void ShmSocket::Shutdown() const { shutdown(socket_.get(), SHUT_RDWR); }

}  // namespace replayring
