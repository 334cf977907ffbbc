#include "server/metrics/http.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"

namespace replayring {
namespace {

bool AwaitHttpSocket(const FileDescriptor& socket, int16_t events, const Wait& wait) {
  for (pollfd watched{socket.get(), events, 0}; wait.remaining_seconds() > 0 && wait.CheckCancelled().ok();) {
    if (poll(&watched, 1, static_cast<int>(Wait::kTick.count())) > 0) return true;
  }
  return false;
}

// Returns all that comes before the empty line.
std::optional<std::string> ReadHead(const FileDescriptor& socket, const Wait& wait) {
  constexpr size_t kMostBytes = 16 << 10;
  std::string text;
  for (std::array<char, 4096> block{}; text.size() < kMostBytes && AwaitHttpSocket(socket, POLLIN, wait);) {
    const ssize_t count = recv(socket.get(), block.data(), block.size(), 0);
    if (count <= 0) break;
    text.append(block.data(), count);
    if (const size_t end = text.find("\r\n\r\n"); end != std::string::npos) return text.substr(0, end);
  }
  return std::nullopt;
}

HttpRequest ParseHead(const std::string& head) {
  const std::vector<std::string> lines = absl::StrSplit(head, "\r\n");
  const std::pair<std::string, std::string> start = absl::StrSplit(lines.front(), absl::ByAnyChar(" ?"));
  HttpRequest request{start.first, start.second};
  for (const std::string& line : lines) {
    const std::vector<std::string> words = absl::StrSplit(line, absl::ByAnyChar(": \t"), absl::SkipEmpty());
    std::string credentials;
    if (words.size() == 3 && absl::EqualsIgnoreCase(words[0], "Authorization") &&
        absl::EqualsIgnoreCase(words[1], "Basic") && absl::Base64Unescape(words[2], &credentials)) {
      request.password = credentials.substr(credentials.find(':') + 1);
    }
  }
  return request;
}

}  // namespace

void AnswerHttpRequest(const FileDescriptor& socket, Wait& wait,
                       absl::FunctionRef<HttpAnswer(const HttpRequest&)> answer) {
  const std::optional<std::string> head = ReadHead(socket, wait);
  if (!head) return;
  const HttpRequest request = ParseHead(*head);
  const auto [status, text] = answer(request);
  const std::string message = fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n{}\r\n{}",
      status, text.size(), status.starts_with("401") ? "WWW-Authenticate: Basic realm=\"replayring\"\r\n" : "",
      request.method == "HEAD" ? "" : text);
  for (std::string_view rest = message; !rest.empty() && AwaitHttpSocket(socket, POLLOUT, wait);) {
    const ssize_t count = send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0) return;
    rest.remove_prefix(count);
  }
}

}  // namespace replayring
