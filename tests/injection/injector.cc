#include "tests/injection/injector.h"

#include <dlfcn.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <new>

#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "tests/injection/code_map.h"

namespace replayring::test {
namespace {

const CodeMap& TheCodeMap() {
  static const auto* const kMap = new CodeMap;
  return *kMap;
}

// The stack from a call up to the place where its failure would be caught.
struct CallStack {
  bool safe = true;
  std::array<uintptr_t, 24> offsets = {};  // Of the innermost frames that are in the executable.
  size_t size = 0;
};

_Unwind_Reason_Code VisitFrame(_Unwind_Context* frame, void* walked) {
  CallStack& stack = *static_cast<CallStack*>(walked);
  const uintptr_t address = _Unwind_GetIP(frame);
  // Beyond this frame there may be gRPC, which calls the server's methods.
  if (address == 0 || _Unwind_GetRegionStart(frame) == reinterpret_cast<uintptr_t>(&RunUnlessOutOfMemory)) {
    return _URC_END_OF_STACK;
  }
  const uintptr_t call = address - 1;
  stack.safe = TheCodeMap().IsSafe(call);
  if (!stack.safe) return _URC_END_OF_STACK;
  const std::optional<uintptr_t> offset = TheCodeMap().OffsetInExecutable(call);
  if (offset && stack.size < stack.offsets.size()) stack.offsets[stack.size++] = *offset;
  return _URC_NO_REASON;
}

std::atomic<bool> injecting = false;
thread_local bool spared = false;
std::mutex mutex;  // Guards the four below, and changes of `injecting`.
FailurePoint point;
int64_t calls = 0;
int64_t failures = 0;
CallStack first_failure;

bool ShouldFail(Fault fault) {
  if (!injecting || spared) return false;
  CallStack stack;
  _Unwind_Backtrace(VisitFrame, &stack);
  if (!stack.safe) return false;
  const std::scoped_lock lock(mutex);
  if (!injecting || fault != point.fault) return false;
  ++calls;
  if (calls < point.nth || (calls > point.nth && !point.lasting)) return false;
  if (failures++ == 0) first_failure = stack;
  return true;
}

void* AllocateOrNull(size_t bytes, std::align_val_t alignment = {}) noexcept {
  void* memory = nullptr;
  if (ShouldFail(Fault::kAllocation)) return nullptr;
  const size_t boundary = std::max(static_cast<size_t>(alignment), alignof(std::max_align_t));
  return posix_memalign(&memory, boundary, std::max<size_t>(bytes, 1)) == 0 ? memory : nullptr;
}

void* Allocate(size_t bytes, std::align_val_t alignment = {}) {
  void* const memory = AllocateOrNull(bytes, alignment);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

void StartInjecting(const FailurePoint& chosen) {
  TheCodeMap();  // Making it allocates.
  const std::scoped_lock lock(mutex);
  point = chosen;
  calls = failures = 0;
  injecting = true;
}

void StopInjecting() {
  const std::scoped_lock lock(mutex);
  injecting = false;
}

int64_t InjectedFailures() {
  const std::scoped_lock lock(mutex);
  return failures;
}

std::string LocateFirstFailure() {
  StopInjecting();
  if (InjectedFailures() == 0) return "no call has failed";
  std::string command = "addr2line -Cfpe " + std::filesystem::read_symlink("/proc/self/exe").string();
  for (size_t i = 0; i < first_failure.size; ++i) command += fmt::format(" {:x}", first_failure.offsets[i]);
  return command;
}

SparedThread::SparedThread() { spared = true; }
SparedThread::~SparedThread() { spared = false; }

}  // namespace replayring::test

using replayring::test::Allocate;
using replayring::test::AllocateOrNull;
using replayring::test::Fault;
using replayring::test::ShouldFail;
using std::align_val_t;
using std::nothrow_t;

// Each form is replaced, because AddressSanitizer would otherwise supply its own for the missing ones.
void* operator new(size_t bytes) { return Allocate(bytes); }
void* operator new[](size_t bytes) { return Allocate(bytes); }
void* operator new(size_t bytes, align_val_t alignment) { return Allocate(bytes, alignment); }
void* operator new[](size_t bytes, align_val_t alignment) { return Allocate(bytes, alignment); }
void* operator new(size_t bytes, const nothrow_t&) noexcept { return AllocateOrNull(bytes); }
void* operator new[](size_t bytes, const nothrow_t&) noexcept { return AllocateOrNull(bytes); }
void* operator new(size_t bytes, align_val_t to, const nothrow_t&) noexcept { return AllocateOrNull(bytes, to); }
void* operator new[](size_t bytes, align_val_t to, const nothrow_t&) noexcept { return AllocateOrNull(bytes, to); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory, align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, size_t, align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t, align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, const nothrow_t&) noexcept { std::free(memory); }
void operator delete[](void* memory, const nothrow_t&) noexcept { std::free(memory); }

// Replaces a function of the C library. Each of these takes at most six integers or pointers and returns one, all of
// which travel in registers, so one signature serves them all.
using Word = intptr_t;
#define RR_REPLACE(name, fault, error, result)                                                                        \
  [[gnu::visibility("default")]] Word Replaced_##name(Word a, Word b, Word c, Word d, Word e, Word f) __asm__(#name); \
  Word Replaced_##name(Word a, Word b, Word c, Word d, Word e, Word f) {                                              \
    static const auto kReal = reinterpret_cast<decltype(&Replaced_##name)>(dlsym(RTLD_NEXT, #name));                  \
    if (!ShouldFail(Fault::fault)) return kReal(a, b, c, d, e, f);                                                    \
    errno = error;                                                                                                    \
    return result;                                                                                                    \
  }

RR_REPLACE(aligned_alloc, kAllocation, ENOMEM, 0)
RR_REPLACE(accept4, kSystemCall, EMFILE, -1)
RR_REPLACE(access, kSystemCall, EIO, -1)
RR_REPLACE(fallocate, kSystemCall, ENOSPC, -1)
RR_REPLACE(fdatasync, kSystemCall, EIO, -1)
RR_REPLACE(flock, kSystemCall, EIO, -1)
RR_REPLACE(fstat, kSystemCall, EIO, -1)
RR_REPLACE(fsync, kSystemCall, EIO, -1)
RR_REPLACE(ftruncate, kSystemCall, ENOSPC, -1)
RR_REPLACE(lseek, kSystemCall, EIO, -1)
RR_REPLACE(memfd_create, kSystemCall, EMFILE, -1)
RR_REPLACE(mkdir, kSystemCall, ENOSPC, -1)
RR_REPLACE(mmap, kSystemCall, ENOMEM, -1)
RR_REPLACE(open, kSystemCall, EMFILE, -1)
RR_REPLACE(opendir, kSystemCall, EMFILE, 0)
RR_REPLACE(pread, kSystemCall, EIO, -1)
RR_REPLACE(pthread_create, kSystemCall, EAGAIN, EAGAIN)
RR_REPLACE(pwrite, kSystemCall, ENOSPC, -1)
RR_REPLACE(read, kSystemCall, EIO, -1)
RR_REPLACE(readdir, kSystemCall, EIO, 0)
RR_REPLACE(rename, kSystemCall, EIO, -1)
RR_REPLACE(socket, kSystemCall, EMFILE, -1)
RR_REPLACE(stat, kSystemCall, EIO, -1)
RR_REPLACE(sync_file_range, kSystemCall, EIO, -1)
RR_REPLACE(unlink, kSystemCall, EIO, -1)
RR_REPLACE(write, kSystemCall, ENOSPC, -1)
