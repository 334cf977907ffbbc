#include "core/base/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <system_error>

#include "absl/strings/escaping.h"
#include "core/base/sizes.h"

namespace replayring {

bool IsPrintable(std::string_view text) {
  // The lowest printable code point of each encoded length. Lower ones are controls or overlong forms.
  constexpr std::array<uint32_t, 5> kLowest = {0, 0x20, 0xa0, 0x800, 0x10000};
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text[0]);
    const int ones = std::countl_one(lead);
    const size_t length = std::max(ones, 1);
    if (ones == 1 || ones > 4 || length > text.size()) return false;
    uint32_t code = lead & (0x7fU >> ones);
    for (const char next : text.substr(1, length - 1)) {
      if ((next & 0xc0) != 0x80) return false;
      code = code << 6 | (next & 0x3f);
    }
    if (code < kLowest[length] || code == 0x7f || (code >= 0xd800 && code < 0xe000) || code > 0x10ffff) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string Quote(std::string_view text) {
  const std::string shown(text.substr(0, kMaxNameBytes));
  return fmt::format("\"{}{}\"", IsPrintable(shown) ? absl::Utf8SafeCEscape(shown) : absl::CHexEscape(shown),
                     shown.size() < text.size() ? "..." : "");
}

std::string QuoteList(std::span<const std::string> names, size_t total) {
  constexpr size_t kMostBytes = 400;  // gRPC drops an error whose text runs to kilobytes.
  if (names.empty()) return "none";
  std::string list = Quote(names[0]);
  size_t listed = 1;
  while (listed < names.size() && list.size() <= kMostBytes) list += ", " + Quote(names[listed++]);
  const size_t more = std::max(total, names.size()) - listed;
  return more == 0 ? list : fmt::format("{} and {} more", list, more);
}

std::string FormatType(DType dtype, std::span<const int64_t> shape) {
  constexpr size_t kMostAxes = 16;
  return fmt::format("{}[{}{}]", DTypeName(dtype), fmt::join(shape.first(std::min(shape.size(), kMostAxes)), ", "),
                     shape.size() > kMostAxes ? ", ..." : "");
}

std::string FormatBytes(int64_t bytes) {
  if (bytes >= kHugeSize) return "over 1 EiB";
  constexpr std::array<std::string_view, 6> kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.4g} {}", value, kUnits[unit]);
}

std::string LastError() { return std::generic_category().message(errno); }

std::string Count(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace replayring
