#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/device/cuda/blocks.h"
#include "wire/payload.h"

namespace replayring {

// Passes a payload to `send` in order, as parts of kPartBytes in pinned memory. Its pieces that `block` owns are on
// the GPU, which copies the next few parts while one is sent.
absl::Status DownloadInParts(const Payload& payload, GpuBlock& block,
                             absl::FunctionRef<absl::Status(Payload::Piece)> send);

}  // namespace replayring
