#include "cli/top_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <initializer_list>
#include <map>

#include "core/base/text.h"

namespace replayring {
namespace {

using Stats = v1::TableStats;

constexpr double kNoticeableWait =
    0.05;  // A wait for less than this share of the time is not reported as a bottleneck.

// Writes a number with three digits, such as 12.3k.
std::string Brief(double number) {
  constexpr std::string_view kPrefixes = " kMGTPE";
  size_t prefix = 0;
  for (; number >= 999.5 && prefix + 1 < kPrefixes.size(); ++prefix) number /= 1000;
  return fmt::format("{:.3g}{}", number, prefix > 0 ? kPrefixes.substr(prefix, 1) : "");
}

std::string Duration(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", seconds);
  if (seconds < 6000) return fmt::format("{:.0f} min", seconds / 60);
  return seconds < 360000 ? fmt::format("{:.1f} h", seconds / 3600) : fmt::format("{:.1f} days", seconds / 86400);
}

// Holds what a table has done between two answers of the server.
struct Change {
  const Stats& before;
  const Stats& now;
  double seconds;

  double PerSecond(auto total) const {
    return static_cast<double>(std::invoke(total, now) - std::invoke(total, before)) / seconds;
  }
};

// Says how much the actors, or the learners, had to wait.
struct Waiting {
  double share = 0;  // They were waiting for this share of the time.
  std::string_view cause;
};

Waiting Together(std::initializer_list<Waiting> causes) {
  Waiting all{0, std::ranges::max(causes, {}, &Waiting::share).cause};
  for (const Waiting& each : causes) all.share = std::min(all.share + each.share, 1.0);
  return all;
}

std::string DescribeWait(const Waiting& waiting) {
  return waiting.share < 0.005 ? "" : fmt::format("held {:.0f}% for {}", 100 * waiting.share, waiting.cause);
}

std::string_view Verdict(const Waiting& actors, const Waiting& learners, double appended, double sampled,
                         double dropped) {
  if (dropped > 0) return "learners are the bottleneck";
  if (std::max(actors.share, learners.share) >= kNoticeableWait) {
    if (learners.share > 2 * actors.share) return "actors are the bottleneck";
    return actors.share > 2 * learners.share ? "learners are the bottleneck" : "each side waits for the other in turn";
  }
  if (appended == 0) return sampled == 0 ? "idle" : "no new steps: learners sample old ones";
  return sampled == 0 ? "nothing is being sampled" : "neither side waits for the other";
}

std::string Fill(const Stats& table) {
  constexpr int kWidth = 36;
  const double share = std::clamp(static_cast<double>(table.steps()) / std::max<int64_t>(table.room(), 1), 0.0, 1.0);
  const std::string bar(std::max<int>(share * kWidth, share > 0 ? 1 : 0), '#');
  return fmt::format("[{:.<{}}] {:>3.0f}%  {} of {} steps", bar, kWidth, std::floor(100 * share), Brief(table.steps()),
                     Brief(table.room()));
}

void AddTable(const Change& change, std::vector<std::string>& lines) {
  const auto add = [&](std::string_view label, std::string_view text) {
    lines.push_back(fmt::format("  {:<9} {}", label, text.substr(0, text.find_last_not_of(' ') + 1)));
  };
  const Stats& table = change.now;
  const double appended = change.PerSecond(&Stats::appended_steps);
  const double slices = change.PerSecond(&Stats::sampled_slices);
  const Waiting actors = Together({{change.PerSecond(&Stats::append_limiter_seconds), "the limiter"},
                                   {change.PerSecond(&Stats::append_queue_full_seconds), "room in a queue"}});
  const Waiting learners = Together({{change.PerSecond(&Stats::sample_limiter_seconds), "the limiter"},
                                     {change.PerSecond(&Stats::sample_min_steps_seconds), "min_steps"},
                                     {change.PerSecond(&Stats::sample_no_data_seconds), "data"}});
  const double dropped = change.PerSecond(&Stats::dropped);
  lines.emplace_back();
  lines.push_back(fmt::format("{:.32} on {}: {}", Quote(table.name()),
                              IsPrintable(table.device()) ? table.device() : "?",
                              Verdict(actors, learners, appended, slices, dropped)));
  add("fill", Fill(table));
  add("actors", fmt::format("{:<15} {:>5} steps/s    {}", Count(table.writers(), "writer"), Brief(appended),
                            DescribeWait(actors)));
  add("learners", fmt::format("{:<15} {:>5} slices/s   {}", Count(table.learners(), "client"), Brief(slices),
                              DescribeWait(learners)));
  if (slices > 0) {
    const std::string ratio = appended > 0 ? Brief(change.PerSecond(&Stats::sampled_steps) / appended) : "-";
    add("replay", fmt::format("ratio {}, mean age {} steps", ratio, Brief(change.PerSecond(&Stats::age_sum) / slices)));
  }
  if (dropped > 0) {
    add("dropped", fmt::format("{} slices/s, by a full queue", Brief(dropped)));
  }
}

std::string DescribeCheckpoints(const v1::GetStatsResponse& stats) {
  if (!stats.has_checkpoint_age_seconds()) return "checkpoints off";
  return fmt::format(
      "{}{}",
      stats.checkpoints_saved() > 0 ? "saved " + Duration(stats.checkpoint_age_seconds()) + " ago"
                                    : "not saved since the start",
      stats.checkpoints_failed() > 0 ? ", " + Count(stats.checkpoints_failed(), "save") + " failed" : "");
}

}  // namespace

std::vector<std::string> ViewOfStats(const std::string& address, const v1::GetStatsResponse& before,
                                     const v1::GetStatsResponse& now) {
  std::vector<std::string> lines = {fmt::format("replayring at {}, up {}, {}", address, Duration(now.uptime_seconds()),
                                                Count(now.connections(), "connection")),
                                    fmt::format("memory {} of {}; {}", FormatBytes(now.stored_bytes()),
                                                FormatBytes(now.memory_limit_bytes()), DescribeCheckpoints(now))};
  const double seconds = now.uptime_seconds() - (before.run_id() == now.run_id() ? before.uptime_seconds() : 0);
  std::map<uint64_t, Stats> earlier;  // A table that is new, or restored, has another id and counts from zero.
  for (const Stats& table : before.tables()) earlier[table.table_id()] = table;
  for (const Stats& table : now.tables()) AddTable({earlier[table.table_id()], table, seconds}, lines);
  if (now.tables().empty()) lines.insert(lines.end(), {"", "no tables"});
  return lines;
}

}  // namespace replayring
