#include "wire/payload.h"

#include <algorithm>
#include <array>

#include "core/base/sizes.h"

namespace replayring {

void Payload::Add(Piece piece) {
  if (piece.bytes.empty()) return;
  size_ += std::ssize(piece.bytes);
  pieces_.push_back(std::move(piece));
}

void Payload::Align() {
  static constexpr std::array<std::byte, kCacheLine> kZeros{};
  Add({std::span(kZeros).first(RoundUp(size_, kCacheLine) - size_), nullptr});
}

Payload Payload::Slice(int64_t begin, int64_t count) const {
  Payload slice;
  for (const Piece& piece : pieces_) {
    const int64_t size = std::ssize(piece.bytes);
    const int64_t skipped = std::min(begin, size);
    const int64_t taken = std::min(size - skipped, count - slice.size());
    if (taken > 0) slice.Add({piece.bytes.subspan(skipped, taken), piece.owner});
    begin -= skipped;
  }
  return slice;
}

void Payload::CopyTo(std::byte* out) const {
  for (const Piece& piece : pieces_) out = std::copy(piece.bytes.begin(), piece.bytes.end(), out);
}

}  // namespace replayring
