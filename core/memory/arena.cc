#include "core/memory/arena.h"

#include "core/base/status.h"

namespace replayring {

int64_t Arena::host_bytes() const {
  constexpr int64_t kSmallPage = 4096;
  const auto& [huge, small, device] = blocks_;
  return SizeSum(RoundUp(huge.bytes, kSmallPage), RoundUp(small.bytes, kSmallPage));
}

absl::Status Arena::Map(Allocator on_device) {
  auto& [huge, small, device] = blocks_;
  if (device.bytes > 0) {
    RR_ASSIGN_OR_RETURN(device.memory, on_device(device.bytes));
  }
  for (Block* block : {&huge, &small}) {
    if (block->bytes == 0) continue;
    RR_ASSIGN_OR_RETURN(block->memory, MapPages(block->bytes, /*huge=*/block == &huge && huge.bytes >= kHugePage));
  }
  for (const auto& bind : std::exchange(bindings_, {})) bind();
  return absl::OkStatus();
}

}  // namespace replayring
