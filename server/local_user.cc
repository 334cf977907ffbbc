#include "server/local_user.h"

#include <fmt/ranges.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>
#include <span>
#include <sstream>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/os/file_descriptor.h"
#include "wire/address.h"

namespace replayring {
namespace {

// A socket that its process has closed has no inode, and the kernel then shows root as its owner.
struct Owner {
  uid_t user = 0;
  uint64_t inode = 0;
};

// Asks for the socket that is connected from `client` to `server`. Empty if the kernel gives none.
std::optional<Owner> AskKernel(const SocketAddress& client, const SocketAddress& server) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request = {};
  request.header = {sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0};
  request.body.sdiag_family = client.family();
  request.body.sdiag_protocol = IPPROTO_TCP;
  request.body.idiag_states = ~0U;
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = htons(client.port());
  id.idiag_dport = htons(server.port());
  std::memcpy(id.idiag_src, client.ip().data(), client.ip().size());
  std::memcpy(id.idiag_dst, server.ip().data(), server.ip().size());
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer = {};
  const FileDescriptor link(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!link.valid() || send(link.get(), &request, sizeof(request), 0) < 0 ||
      recv(link.get(), &answer, sizeof(answer), MSG_DONTWAIT) != sizeof(answer) ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY ||
      answer.body.id.idiag_dport !=
          id.idiag_dport) {  // Failing a connection, it gives a listener on the client's port.
    return std::nullopt;
  }
  return Owner{answer.body.idiag_uid, answer.body.idiag_inode};
}

// An address as /proc/net/tcp shows it, or with `ipv6` as /proc/net/tcp6 does.
std::string AsInProc(const SocketAddress& address, bool ipv6) {
  std::array<uint32_t, 4> words = {0, 0, htonl(0xffff), 0};
  std::memcpy(&words[4 - address.ip().size() / 4], address.ip().data(), address.ip().size());
  return fmt::format("{:08X}:{:04X}", fmt::join(std::span(words).last(ipv6 ? 4 : 1), ""), address.port());
}

// Far slower, but it also works in sandboxes and on kernels that lack the above. An inode of 0 means no such socket.
absl::StatusOr<Owner> SearchProc(const SocketAddress& client, const SocketAddress& server) {
  for (const bool ipv6 : {false, true}) {
    if (!ipv6 && client.family() != AF_INET) continue;
    std::ifstream table(ipv6 ? "/proc/net/tcp6" : "/proc/net/tcp");
    if (!table && !(ipv6 && errno == ENOENT)) return Unavailable("cannot tell whose a connection is: {}", LastError());
    const std::string ends = fmt::format(": {} {} ", AsInProc(client, ipv6), AsInProc(server, ipv6));
    for (std::string line; std::getline(table, line);) {
      const size_t at = line.find(ends);
      if (at == std::string::npos) continue;
      Owner owner;
      std::string other;  // The state, the queues, the timer, the retransmissions and the probes.
      std::istringstream fields(line.substr(at + ends.size()));
      fields >> other >> other >> other >> other >> owner.user >> other >> owner.inode;
      if (owner.inode != 0) return owner;
      if (fields.bad()) table.setstate(std::ios::badbit);
    }
    // This is how a stream shows a failed read or allocation.
    if (table.bad()) return Unavailable("cannot tell whose a connection is: /proc could not be read");
  }
  return Owner();
}

absl::Status NotOwnUser() {
  return absl::PermissionDeniedError(
      "the server belongs to another user, and has no tokens; to let others in, start it with a token_file or with "
      "allow_unauthenticated (--allow-unauthenticated)");
}

absl::Status CheckUser(uid_t user) { return user == geteuid() || user == 0 ? absl::OkStatus() : NotOwnUser(); }

}  // namespace

absl::Status CheckOwnUser(int socket) {
  const std::optional<SocketAddress> server = SocketAddress::OwnEnd(socket);
  if (!server) {
    ucred peer = {};
    socklen_t size = sizeof(peer);
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? CheckUser(peer.uid) : NotOwnUser();
  }
  const std::optional<SocketAddress> client = SocketAddress::OtherEnd(socket);
  if (!client) return NotOwnUser();
  std::optional<Owner> owner = AskKernel(client->Unmapped(), server->Unmapped());
  if (!owner) {
    RR_ASSIGN_OR_RETURN(owner, SearchProc(client->Unmapped(), server->Unmapped()));
  }
  return owner->inode != 0 ? CheckUser(owner->user) : NotOwnUser();
}

}  // namespace replayring
