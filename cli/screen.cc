#include "cli/screen.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

namespace replayring {
namespace {

// This switches to the alternate screen, hides the cursor, and has the terminal cut long lines short.
constexpr std::string_view kEnter = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view kLeave = "\x1b[?7h\x1b[?25h\x1b[?1049l";

void Send(std::string_view text) {
  fmt::print("{}", text);
  std::fflush(stdout);
}

}  // namespace

Screen::Screen(bool in_place) : in_place_(in_place) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  signals_ = FileDescriptor(signalfd(-1, &signals, SFD_CLOEXEC));
  if (termios keys{}; in_place && tcgetattr(STDIN_FILENO, &keys) == 0) {
    keyboard_ = keys;
    keys.c_lflag &= ~(ICANON | ECHO);
    keys.c_cc[VMIN] = 1;
    keys.c_cc[VSUSP] = _POSIX_VDISABLE;
    tcsetattr(STDIN_FILENO, TCSANOW, &keys);
  }
}

Screen::~Screen() {
  if (keyboard_) tcsetattr(STDIN_FILENO, TCSAFLUSH, &*keyboard_);
  if (in_place_ && shown_) std::fwrite(kLeave.data(), 1, kLeave.size(), stdout);
  std::fflush(stdout);
}

void Screen::Show(std::vector<std::string> lines) {
  lines_ = std::move(lines);
  const bool first = !std::exchange(shown_, true);
  if (!in_place_) return Send(fmt::format("{}{}\n", first ? "" : "\n", fmt::join(lines_, "\n")));
  if (first) Send(kEnter);
  Draw();
}

void Screen::Draw() {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  std::vector<std::string> lines = lines_;
  if (size.ws_row > 0 && lines.size() > size.ws_row) {
    lines.resize(size.ws_row);
    lines.back() = fmt::format("... {} more lines; choose a --table, or print all with --count 1",
                               lines_.size() - lines.size() + 1);
  }
  std::string text;
  for (size_t row = 0; row < lines.size(); ++row) {
    text +=
        fmt::format("\x1b[{};1H\x1b[K{:.{}}", row + 1, lines[row], size.ws_col > 0 ? size.ws_col : lines[row].size());
  }
  if (lines.size() != size.ws_row) text += "\r\n\x1b[J";
  Send(text);
}

bool Screen::Stay(Clock::time_point until) {
  std::array<pollfd, 2> inputs = {{{signals_.get(), POLLIN, 0}, {keyboard_ ? STDIN_FILENO : -1, POLLIN, 0}}};
  while (!leaving_) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now());
    if (poll(inputs.data(), inputs.size(), std::max<int>(0, left.count())) == 0) return true;
    if (signalfd_siginfo signal{}; inputs[0].revents != 0 && read(signals_.get(), &signal, sizeof(signal)) > 0) {
      leaving_ = signal.ssi_signo != SIGWINCH;
      if (in_place_ && shown_ && !leaving_) Draw();
    }
    if (char key = 0; inputs[1].revents != 0) leaving_ |= read(STDIN_FILENO, &key, 1) <= 0 || key == 'q' || key == 'Q';
  }
  return false;
}

}  // namespace replayring
