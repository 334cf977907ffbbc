// Streams that run as late as they may, and the work that can be queued on them.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/simulated_gpu/simulation.h"

namespace replayring::simulated {
namespace {

struct Stream {
  int gpu;
  std::deque<std::function<bool()>> queued = {};  // Each returns false, having done nothing, if it is held up.
  uint64_t done = 0;
};

// The work that a stream had at one moment.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;

  bool reached() const { return stream == nullptr || stream->done >= count; }

  bool TryToReach() const {
    for (; !reached(); ++stream->done) {
      if (!stream->queued.front()()) return false;
      stream->queued.pop_front();
    }
    return true;
  }
};

using Marks = std::vector<Mark>;

// One stream that is held up doesn't stop the others.
bool TryToReach(const Marks& marks) { return std::ranges::count_if(marks, &Mark::TryToReach) == std::ssize(marks); }

struct Event {
  int gpu;
  Marks marks = {};
  int queries = 0;
};

bool launches_fail = false;
bool old_driver = false;
uintptr_t last_stream = 0x1000;  // No handle is given out twice, so a stale one never passes for a new stream.

// The destroyed streams that still have work to do.
std::vector<std::shared_ptr<Stream>>& Draining() {
  static auto* const kStreams = new std::vector<std::shared_ptr<Stream>>;
  return *kStreams;
}

// With the default streams, by their GPU's number.
std::map<std::pair<CUstream, int>, std::shared_ptr<Stream>>& Streams() {
  static auto* const kStreams = new std::map<std::pair<CUstream, int>, std::shared_ptr<Stream>>;
  return *kStreams;
}

template <typename Call>
CUresult WithStream(CUstream handle, Call call) {
  return WithContext([&](int gpu) {
    if (handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
      return call(Streams().try_emplace({nullptr, gpu}, std::make_shared<Stream>(Stream{gpu})).first->second);
    }
    const auto found = Streams().find({handle, gpu});
    if (found == Streams().end()) Fault("a stream is destroyed, or is another GPU's");
    return call(found->second);
  });
}

// `work(gpu)` runs later.
template <typename Work>
CUresult Queue(CUstream handle, Work work) {
  return WithStream(handle, [&](const std::shared_ptr<Stream>& stream) {
    stream->queued.push_back([work, gpu = stream->gpu] { return work(gpu); });
    return CUDA_SUCCESS;
  });
}

Mark EndOf(const std::shared_ptr<Stream>& stream) { return {stream, stream->done + stream->queued.size()}; }

Marks EndOfAll(int gpu) {
  std::erase_if(Draining(), [](const auto& stream) { return stream->queued.empty(); });
  Marks marks;
  const auto add = [&](const std::shared_ptr<Stream>& stream) {
    if (stream->gpu == gpu && !stream->queued.empty()) marks.push_back(EndOf(stream));
  };
  for (const auto& [key, stream] : Streams()) add(stream);
  std::ranges::for_each(Draining(), add);
  return marks;
}

// With the lock held.
CUresult Await(const Marks& marks) {
  while (!TryToReach(marks)) {
    BigLock().unlock();
    std::this_thread::yield();
    BigLock().lock();
  }
  return CUDA_SUCCESS;
}

Event& EventOf(CUevent handle) { return *reinterpret_cast<Event*>(handle); }

bool PinnedNow(const void* memory, size_t bytes) {
  const std::scoped_lock lock(BigLock());
  return IsPinned(memory, bytes);
}

}  // namespace

}  // namespace replayring::simulated

using namespace replayring;             // NOLINT(google-build-using-namespace,google-global-names-in-headers)
using namespace replayring::simulated;  // NOLINT(google-build-using-namespace,google-global-names-in-headers)

void SimulateFailure(bool failed) {
  const std::scoped_lock lock(BigLock());
  launches_fail = failed;
}

void SimulateOldDriver(bool old) {
  const std::scoped_lock lock(BigLock());
  old_driver = old;
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return WithContext([&](int gpu) {
    if (flags != CU_STREAM_NON_BLOCKING) return CUDA_ERROR_NOT_SUPPORTED;
    const auto stream = std::make_shared<Stream>(Stream{gpu});
    *handle = reinterpret_cast<CUstream>(last_stream += 16);  // NOLINT(performance-no-int-to-ptr)
    Streams()[{*handle, gpu}] = stream;
    return CUDA_SUCCESS;
  });
}

// It returns at once, and the work happens later.
CUresult cuStreamDestroy(CUstream handle) {
  return WithStream(handle, [&](const std::shared_ptr<Stream>& stream) {
    const int gpu = stream->gpu;
    if (!stream->queued.empty()) Draining().push_back(stream);
    Streams().erase({handle, gpu});
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return WithStream(handle, [](const std::shared_ptr<Stream>& stream) { return Await({EndOf(stream)}); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned /*flags*/) {
  return Queue(handle, [marks = EventOf(event).marks](int /*gpu*/) { return TryToReach(marks); });
}

// Holds the stream until the host writes at least `value` to pinned memory.
CUresult cuStreamWaitValue32(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned /*flags*/) {
  auto* word = reinterpret_cast<uint32_t*>(address);  // NOLINT(performance-no-int-to-ptr)
  if (!PinnedNow(word, sizeof(*word))) return CUDA_ERROR_NOT_SUPPORTED;
  return Queue(handle, [word, value](int /*gpu*/) { return std::atomic_ref(*word).load() >= value; });
}

CUresult cuEventCreate(CUevent* handle, unsigned /*flags*/) {
  return WithContext([&](int gpu) {
    *handle = reinterpret_cast<CUevent>(new Event{gpu});
    return CUDA_SUCCESS;
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return WithContext([&](int /*gpu*/) {
    delete &EventOf(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventRecord(CUevent handle, CUstream on) {
  return WithStream(on, [&](const std::shared_ptr<Stream>& stream) {
    if (EventOf(handle).gpu != stream->gpu) return CUDA_ERROR_INVALID_HANDLE;
    EventOf(handle) = {stream->gpu, {EndOf(stream)}};
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  const std::scoped_lock lock(BigLock());
  if (old_driver) return CUDA_ERROR_NOT_SUPPORTED;
  if (SpoilsCapture(/*whole_context=*/true)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (EventOf(event).gpu != context->gpu) return CUDA_ERROR_INVALID_HANDLE;
  EventOf(event) = {context->gpu, EndOfAll(context->gpu)};
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  return WithContext([](int gpu) {
    return SpoilsCapture(/*whole_context=*/true) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : Await(EndOfAll(gpu));
  });
}

// Time passes only for those who keep asking.
CUresult cuEventQuery(CUevent handle) {
  constexpr int kQueriesInVain = 3;
  return WithContext([&](int /*gpu*/) {
    Event& event = EventOf(handle);
    const bool done = std::ranges::all_of(event.marks, &Mark::reached) ||
                      (++event.queries > kQueriesInVain && TryToReach(event.marks));
    return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return WithContext([&](int /*gpu*/) { return Await(Marks(EventOf(handle).marks)); });
}

// Memory that isn't pinned is read during the call.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream handle) {
  const auto* begin = static_cast<const std::byte*>(from);
  const bool pinned = PinnedNow(from, bytes);
  const auto early = std::make_shared<std::vector<std::byte>>(begin, begin + (pinned ? 0 : bytes));
  return Queue(handle, [=](int gpu) {
    if (pinned && !IsPinned(from, bytes)) Fault("pinned memory was freed before it was copied");
    std::copy_n(pinned ? begin : early->data(), bytes, Reach(gpu, to, bytes));
    return true;
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream handle) {
  const bool pinned = PinnedNow(to, bytes);
  return Queue(handle, [=](int gpu) {
    if (pinned && !IsPinned(to, bytes)) Fault("pinned memory was freed before it was filled");
    std::memcpy(to, Reach(gpu, from, bytes), bytes);
    return true;
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream handle) {
  return Queue(handle, [=](int gpu) {
    std::memcpy(Reach(gpu, to, bytes), Reach(gpu, from, bytes), bytes);
    return true;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned /*shared_bytes*/, CUstream handle,
                        void** parameters, void** /*extra*/) {
  const std::string_view name = *reinterpret_cast<const char**>(function);
  const auto kernel =
      static_cast<cuda::Kernel>(std::ranges::find(cuda::kKernelNames, name) - cuda::kKernelNames.begin());
  if (grid_x == 0 || block_x != cuda::kBlockThreads || grid_y * grid_z * block_y * block_z != 1) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return WithStream(handle, [&](const std::shared_ptr<Stream>& stream) {
    if (launches_fail) return CUDA_ERROR_LAUNCH_FAILED;
    stream->queued.emplace_back([run = BindKernel(stream->gpu, kernel, grid_x, parameters[0])] { return run(), true; });
    return CUDA_SUCCESS;
  });
}
