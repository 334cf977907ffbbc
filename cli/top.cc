// `replayring top`: asks for the server's totals again and again, and shows how they change.
#include <unistd.h>

#include "cli/commands.h"
#include "cli/screen.h"
#include "cli/top_view.h"
#include "client/grpc/channel.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "server/config/numbers.h"

namespace replayring {
namespace {

absl::StatusOr<Clock::duration> ParseInterval(const std::string& text) {
  constexpr double kShortest = 0.01;
  constexpr double kLongest = 3600;
  RR_ASSIGN_OR_RETURN(const double seconds, Within("--interval", ParseSeconds(text)));
  if (seconds >= kShortest && seconds <= kLongest) return ToDuration(seconds);
  return InvalidArgument("--interval must be from {} to {} seconds, got {}", kShortest, kLongest, seconds);
}

absl::StatusOr<v1::GetStatsResponse> AskForStats(Channel& channel, double timeout, Screen& screen) {
  Wait wait(timeout, {.cancelled = [&] { return screen.Stay({}) ? absl::OkStatus() : absl::CancelledError(); }});
  v1::GetStatsResponse stats;
  RR_RETURN_IF_ERROR(
      channel.Persist(wait, [&] { return channel.Unary("GetStats", v1::GetStatsRequest(), stats, wait); }));
  return stats;
}

}  // namespace

absl::Status Top(const RemoteFlags& remote, const TopFlags& flags) {
  const ClientOptions options = remote.ToOptions();
  RR_RETURN_IF_ERROR(CheckTimeout(options.timeout.seconds()));
  RR_ASSIGN_OR_RETURN(const Clock::duration interval, ParseInterval(flags.interval));
  if (flags.count && *flags.count < 1) return InvalidArgument("--count must be 1 or more, got {}", *flags.count);
  const bool live = !flags.count && isatty(STDOUT_FILENO) != 0;
  Screen screen(live);
  RR_ASSIGN_OR_RETURN(const std::shared_ptr<Channel> channel, Channel::Open(remote.address, options));

  std::optional<v1::GetStatsResponse> before;
  for (int64_t views = 0;;) {
    absl::StatusOr<v1::GetStatsResponse> now = AskForStats(*channel, options.timeout.seconds(), screen);
    if (absl::IsCancelled(now.status())) break;
    // Rates take two answers, and nobody wants to wait long for the first view.
    const Clock::duration pause = before || !live ? interval : std::min(interval, ToDuration(0.3));
    if (now.ok()) {
      auto& tables = *now->mutable_tables();
      const auto other = [&](const v1::TableStats& table) { return flags.table && table.name() != flags.table; };
      tables.erase(std::remove_if(tables.begin(), tables.end(), other), tables.end());  // NOLINT(modernize-use-ranges)
      if (flags.table && tables.empty() && !before) return NotFound("there is no table {}", Quote(*flags.table));
      if (before) {
        screen.Show(ViewOfStats(remote.address, *before, *now));
        if (++views == flags.count) break;
      }
      before = *std::move(now);
    } else if (before && !flags.count &&
               (absl::IsUnavailable(now.status()) || absl::IsDeadlineExceeded(now.status()))) {
      screen.Show({fmt::format("replayring at {} does not answer; still trying", remote.address)});
    } else {
      return now.status();
    }
    if (!screen.Stay(Clock::now() + pause)) break;
  }
  return absl::OkStatus();
}

}  // namespace replayring
