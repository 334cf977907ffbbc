#pragma once

#include <chrono>
#include <limits>
#include <optional>

namespace replayring {

// How long a call may wait. The default is the client's timeout; zero polls.
class Timeout {
 public:
  constexpr Timeout() = default;
  // NOLINTBEGIN(google-explicit-constructor): `.timeout = 2.5` and `.timeout = 100ms` read best.
  constexpr Timeout(double seconds) : seconds_(seconds) {}
  template <typename Rep, typename Period>
  constexpr Timeout(std::chrono::duration<Rep, Period> duration)
      : seconds_(std::chrono::duration<double>(duration).count()) {}
  // NOLINTEND(google-explicit-constructor)

  static constexpr Timeout Forever() { return std::numeric_limits<double>::infinity(); }

  // This timeout, or `fallback` if this is the default.
  constexpr Timeout Or(Timeout fallback) const { return seconds_ ? *this : fallback; }
  // Infinity for Forever(), and for a default that nothing has replaced.
  constexpr double seconds() const { return seconds_.value_or(std::numeric_limits<double>::infinity()); }

 private:
  std::optional<double> seconds_;
};

}  // namespace replayring
