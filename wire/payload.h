// The array bytes that travel with a message, kept out of protobuf's hands so that they are never copied there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace replayring {

// A sequence of bytes in pieces, each kept alive and unchanged by its owner.
class Payload {
 public:
  struct Piece {
    std::span<const std::byte> bytes;
    std::shared_ptr<void> owner;
  };

  void Add(Piece piece);
  // Adds zeros up to the next multiple of a cache line.
  void Align();

  int64_t size() const { return size_; }
  const std::vector<Piece>& pieces() const { return pieces_; }

  // Bytes [begin, begin + count), or up to the end, sharing the owners.
  Payload Slice(int64_t begin, int64_t count) const;
  void CopyTo(std::byte* out) const;

 private:
  std::vector<Piece> pieces_;
  int64_t size_ = 0;
};

}  // namespace replayring
