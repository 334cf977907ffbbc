#pragma once

#include <termios.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "core/base/mutex.h"
#include "core/os/file_descriptor.h"

namespace replayring {

// Shows one view after another: in place on a terminal, and otherwise as plain text. Make it before any thread
// starts, as it takes over the signals that would end the process with the terminal in disorder.
class Screen {
 public:
  explicit Screen(bool in_place);
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  void Show(std::vector<std::string> lines);
  // Waits until the time `until`. Returns false, at once, if the user has asked to leave.
  bool Stay(Clock::time_point until);

 private:
  void Draw();

  const bool in_place_;
  FileDescriptor signals_;
  std::optional<termios> keyboard_;  // These are the terminal's earlier settings, which are restored at the end.
  std::vector<std::string> lines_;
  bool shown_ = false;
  bool leaving_ = false;
};

}  // namespace replayring
