#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/log.h"
#include "core/base/mutex.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {

// Tells of a save or a load: every few seconds if it is long, and when it is done.
class ProgressLog {
 public:
  explicit ProgressLog(std::string doing) : doing_(std::move(doing)) {}

  void Note(int64_t bytes) {
    bytes_ = bytes;
    if (Clock::now() < next_) return;
    next_ = Clock::now() + kEvery;
    LogWarning(fmt::format("still {} after {:.0f} s: {} so far", doing_, seconds(), FormatBytes(bytes)));
  }

  void Done(std::string_view did, const std::string& path) const {
    LogInfo(fmt::format("{} {}: {} in {:.2f} s", did, Quote(path), FormatBytes(bytes_), seconds()));
  }

 private:
  static constexpr auto kEvery = std::chrono::seconds(5);

  double seconds() const { return ToSeconds(Clock::now() - began_); }

  const std::string doing_;
  const Clock::time_point began_ = Clock::now();
  Clock::time_point next_ = began_ + kEvery;
  int64_t bytes_ = 0;
};

}  // namespace replayring
