#include "server/config/numbers.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

// A larger whole number may have been rounded on its way into a double.
constexpr double kLargestExact = 9007199254740991.0;  // 2^53 - 1

// Underscores must stand between digits. Hexadecimal is refused, because its digits can look like a unit, as in 0x1b.
bool IsDecimal(std::string_view text) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '_') continue;
    if (i == 0 || i + 1 == text.size() || !absl::ascii_isdigit(text[i - 1]) || !absl::ascii_isdigit(text[i + 1])) {
      return false;
    }
  }
  return text.find_first_of("xX") == std::string_view::npos;
}

}  // namespace

absl::StatusOr<double> ParseNumber(std::string_view text) {
  std::string digits(text);
  std::erase(digits, '_');
  double value = 0;
  if (IsDecimal(text) && absl::SimpleAtod(digits, &value) && std::abs(value) <= kLargestExact) return value;
  return InvalidArgument("expected a number such as 1000000, 1_000_000 or 1e6, got {}", Quote(text));
}

absl::StatusOr<int64_t> ParseInteger(std::string_view text) {
  RR_ASSIGN_OR_RETURN(const double value, ParseNumber(text));
  // In much of the world 100.000 is a hundred thousand.
  const size_t point = text.find('.');
  if (point != std::string_view::npos && text.substr(point) == ".000") {
    return InvalidArgument("{} could mean {} or {}; write one of those", Quote(text), value, value * 1000);
  }
  if (value != std::floor(value)) return InvalidArgument("expected a whole number, got {}", Quote(text));
  return static_cast<int64_t>(value);
}

absl::StatusOr<double> ParseSeconds(std::string_view text) {
  const size_t unit_at = std::min(text.find_first_of("smhSMH"), text.size());
  const std::string unit = absl::AsciiStrToLower(std::string(text.substr(unit_at)));
  const auto among = [&](std::initializer_list<std::string_view> words) { return std::ranges::count(words, unit) > 0; };
  const double scale = among({"", "s", "sec", "secs", "second", "seconds"}) ? 1
                       : among({"m", "min", "mins", "minute", "minutes"})   ? 60
                       : among({"h", "hr", "hrs", "hour", "hours"})         ? 3600
                                                                            : 0;
  const absl::StatusOr<double> number = ParseNumber(text.substr(0, unit_at));
  if (number.ok() && scale > 0) return *number * scale;
  return InvalidArgument("expected a number of seconds, or a time such as 30s, 10min or 1.5h, got {}", Quote(text));
}

absl::StatusOr<int64_t> ParseSize(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(std::string(text));
  const size_t unit_at = std::min(lower.find_first_of("bkmgt"), lower.size());
  const std::string unit(absl::StripAsciiWhitespace(lower.substr(unit_at)));
  const absl::StatusOr<double> number = ParseNumber(lower.substr(0, unit_at));

  double scale = unit.empty() || unit == "b" ? 1 : 0;
  if (scale == 0 && unit[0] != 'b') {
    const auto power = static_cast<double>(std::string_view("kmgt").find(unit[0]) + 1);
    const std::string suffix = unit.substr(1);
    if (suffix == "i" || suffix == "ib") scale = std::pow(1024, power);
    if (suffix == "b") scale = std::pow(1000, power);
    if (suffix.empty() && number.ok()) {  // Docker reads 4G in 1024s, and Kubernetes in thousands.
      return InvalidArgument("{0} could mean {1}{2}iB or {1}{2}B; write one of those", Quote(text), *number,
                             absl::ascii_toupper(unit[0]));
    }
  }
  if (!number.ok() || *number * scale < 1 || *number * scale > kLargestExact) {
    return InvalidArgument("expected a size such as 512MiB, 4GiB or 10GB, got {}", Quote(text));
  }
  if (scale == 1) return ParseInteger(std::string(absl::StripAsciiWhitespace(lower.substr(0, unit_at))));
  return static_cast<int64_t>(*number * scale);
}

}  // namespace replayring
