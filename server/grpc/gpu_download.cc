#include "server/grpc/gpu_download.h"

#include <algorithm>
#include <deque>

#include "core/base/status.h"
#include "core/device/cuda/gpu.h"
#include "wire/message_stream.h"

namespace replayring {
namespace {

struct Coming {
  std::shared_ptr<GpuBlock> pinned;
  int64_t bytes;
};

absl::StatusOr<Coming> StartDownload(const Payload& part, GpuBlock& block) {
  Gpu& gpu = block.gpu();
  const GpuStream stream = gpu.stream(Gpu::Direction::kToHost);
  RR_ASSIGN_OR_RETURN(std::shared_ptr<GpuBlock> pinned, gpu.pinned().Acquire(part.size()));
  std::byte* to = pinned->data();
  absl::Status status;
  for (const Payload::Piece& piece : part.pieces()) {
    if (piece.owner.get() == &block) {
      status.Update(gpu.Copy(stream, Gpu::Direction::kToHost, to, piece.bytes.data(), std::ssize(piece.bytes)));
    } else {
      std::ranges::copy(piece.bytes, to);
    }
    to += piece.bytes.size();
  }
  RR_ASSIGN_OR_RETURN(const Event copied, gpu.Record(stream));
  pinned->set_ready(copied);
  block.set_ready(copied);  // It may be released before the copy is done, if the learner goes away.
  RR_RETURN_IF_ERROR(status);
  return Coming{std::move(pinned), part.size()};
}

}  // namespace

absl::Status DownloadInParts(const Payload& payload, GpuBlock& block,
                             absl::FunctionRef<absl::Status(Payload::Piece)> send) {
  constexpr size_t kPartsAhead = 4;
  RR_RETURN_IF_ERROR(block.AwaitReady());  // Here, because other tables' downloads share the stream.
  std::deque<Coming> coming;
  for (int64_t started = 0; started < payload.size() || !coming.empty(); coming.pop_front()) {
    for (; started < payload.size() && coming.size() < kPartsAhead; started += kPartBytes) {
      RR_ASSIGN_OR_RETURN(coming.emplace_back(), StartDownload(payload.Slice(started, kPartBytes), block));
    }
    const auto& [pinned, bytes] = coming.front();
    RR_RETURN_IF_ERROR(pinned->AwaitReady());
    RR_RETURN_IF_ERROR(send({std::span(pinned->data(), bytes), pinned}));
  }
  return absl::OkStatus();
}

}  // namespace replayring
