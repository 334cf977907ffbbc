// With LD_PRELOAD, makes the system behave as some clusters' do. The variable FAULTY_SYSTEM says how:
//   bad-read     The first pread of a checkpoint fails with EIO.
//   no-locks     flock is not implemented, as on Lustre.
//   no-netlink   There are no netlink sockets, as in some sandboxes.
//   private-name The C library, and no name server, knows "head-node" as 127.0.0.1.
//   slow-mmap    A mapping of 128 MiB or more is held up.
//   slow-save    A write to an unfinished checkpoint is held up.
//
// A call that is held up makes the file "arrived" in $FAULTY_SYSTEM_FOLDER, and goes on once "released" is there.
#include <dlfcn.h>
#include <netdb.h>
#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <thread>

namespace {

bool Has(std::string_view fault) {
  const char* const chosen = std::getenv("FAULTY_SYSTEM");  // NOLINT(concurrency-mt-unsafe)
  return chosen != nullptr && fault == chosen;
}

int Fail(int error) {
  errno = error;
  return -1;
}

bool HasExtension(int fd, std::string_view extension) {
  std::error_code unused;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), unused).extension() == extension;
}

void HoldUp() {
  const char* const folder = std::getenv("FAULTY_SYSTEM_FOLDER");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr) std::abort();
  std::ofstream(std::filesystem::path(folder) / "arrived").flush();
  while (!exists(std::filesystem::path(folder) / "released")) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

template <typename Function>
Function* Real(Function* /*replacement*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" {

ssize_t pread(int fd, void* to, size_t bytes, off_t offset) {
  static std::atomic<bool> failed = false;
  if (Has("bad-read") && HasExtension(fd, ".rr") && !failed.exchange(true)) return Fail(EIO);
  return Real(pread, "pread")(fd, to, bytes, offset);
}

ssize_t write(int fd, const void* from, size_t bytes) {
  if (Has("slow-save") && HasExtension(fd, ".partial")) HoldUp();
  return Real(write, "write")(fd, from, bytes);
}

void* mmap(void* address, size_t bytes, int protection, int flags, int fd, off_t offset) noexcept {
  if (Has("slow-mmap") && bytes >= size_t{128} << 20) HoldUp();
  return Real(mmap, "mmap")(address, bytes, protection, flags, fd, offset);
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
