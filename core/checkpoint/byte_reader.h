#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>
#include <vector>

#include "core/checkpoint/records.h"

namespace replayring {

static_assert(std::endian::native == std::endian::little);

// Reads the body of a record, and trusts none of it. Every number takes 8 little-endian bytes, and text follows its
// length.
//
// What is missing or out of range comes as the lowest value allowed, and makes Finish() fail.
class ByteReader {
 public:
  explicit ByteReader(Bytes bytes) : rest_(bytes) {}

  Bytes Raw(int64_t count) {
    failed_ |= count < 0 || count > std::ssize(rest_);
    if (failed_) return {};
    const Bytes taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  uint64_t Bits() {
    uint64_t bits = 0;
    if (const Bytes bytes = Raw(sizeof(bits)); !failed_) std::memcpy(&bits, bytes.data(), sizeof(bits));
    return bits;
  }

  int64_t Int(int64_t lowest = 0, int64_t highest = kHugeSize) {
    const auto value = static_cast<int64_t>(Bits());
    failed_ |= value < lowest || value > highest;
    return failed_ ? lowest : value;
  }

  template <typename Enum>
  Enum Choice(Enum last) {
    return static_cast<Enum>(Int(0, static_cast<int64_t>(last)));
  }

  // Of items that follow, each of 8 bytes or more.
  int64_t Count(int64_t most) { return Int(0, std::min(most, std::ssize(rest_) / 8)); }

  double Real() { return std::bit_cast<double>(Bits()); }

  std::string Text() {
    const Bytes bytes = Raw(Int());
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  std::vector<int64_t> Ints(int64_t most) {
    std::vector<int64_t> values(Count(most));
    for (int64_t& value : values) value = Int();
    return values;
  }

  absl::Status Finish() const {
    return !failed_ && rest_.empty() ? absl::OkStatus() : absl::DataLossError("a record's contents are not valid");
  }

 private:
  Bytes rest_;
  bool failed_ = false;
};

}  // namespace replayring
