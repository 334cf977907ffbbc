// With LD_PRELOAD, makes the system behave as some clusters' do. The variable FAULTY_SYSTEM says how:
//   bad-read     The first pread of a checkpoint fails with EIO.
//   no-locks     flock is not implemented, as on Lustre.
//   no-netlink   There are no netlink sockets, as in some sandboxes.
//   private-name The C library, and no name server, knows "head-node" as 127.0.0.1.
#include <dlfcn.h>
#include <netdb.h>
#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

namespace {

bool Has(std::string_view fault) {
  const char* const chosen = std::getenv("FAULTY_SYSTEM");  // NOLINT(concurrency-mt-unsafe)
  return chosen != nullptr && fault == chosen;
}

int Fail(int error) {
  errno = error;
  return -1;
}

template <typename Function>
Function* Real(Function* /*replacement*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" {

ssize_t pread(int fd, void* to, size_t bytes, off_t offset) {
  static std::atomic<bool> failed = false;
  std::error_code unused;
  if (Has("bad-read") &&
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), unused).extension() == ".rr" &&
      !failed.exchange(true)) {
    return Fail(EIO);
  }
  return Real(pread, "pread")(fd, to, bytes, offset);
}

int flock(int fd, int operation) { return Has("no-locks") ? Fail(ENOSYS) : Real(flock, "flock")(fd, operation); }

int socket(int family, int type, int protocol) noexcept {
  return Has("no-netlink") && family == AF_NETLINK ? Fail(EAFNOSUPPORT)
                                                   : Real(socket, "socket")(family, type, protocol);
}

int getaddrinfo(const char* host, const char* service, const addrinfo* hints, addrinfo** found) {
  const bool by_name = hints == nullptr || (hints->ai_flags & AI_NUMERICHOST) == 0;
  if (Has("private-name") && by_name && host != nullptr && std::string_view(host) == "head-node") host = "127.0.0.1";
  return Real(getaddrinfo, "getaddrinfo")(host, service, hints, found);
}

}  // extern "C"
