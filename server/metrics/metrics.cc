#include "server/metrics/metrics.h"

#include <algorithm>
#include <array>
#include <limits>
#include <string>
#include <string_view>

namespace replayring {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using prometheus::MetricType;

// Gathers the series of each name into one family, as the format demands.
class Families {
 public:
  void Gauge(std::string_view name, std::string_view help, auto value, Labels labels = {}) {
    Add(name, help, MetricType::Gauge, std::move(labels)).gauge.value = static_cast<double>(value);
  }

  void Counter(std::string_view name, std::string_view help, auto value, Labels labels = {}) {
    Add(name, help, MetricType::Counter, std::move(labels)).counter.value = static_cast<double>(value);
  }

  void Buckets(std::string_view name, std::string_view help, const Histogram& values, Labels labels) {
    auto& histogram = Add(name, help, MetricType::Histogram, std::move(labels)).histogram;
    histogram.sample_sum = values.sum();
    for (size_t i = 0; i < values.counts().size(); ++i) {
      const double bound = i < values.bounds().size() ? values.bounds()[i] : std::numeric_limits<double>::infinity();
      histogram.bucket.push_back({histogram.sample_count += values.counts()[i], bound});
    }
  }

  std::vector<prometheus::MetricFamily> Take() && { return std::move(families_); }

 private:
  prometheus::ClientMetric& Add(std::string_view name, std::string_view help, MetricType type, Labels labels) {
    const std::string whole_name = std::string("replayring_").append(name);
    auto family = std::ranges::find(families_, whole_name, &prometheus::MetricFamily::name);
    if (family == families_.end()) family = families_.insert(family, {whole_name, std::string(help), type, {}});
    prometheus::ClientMetric& metric = family->metric.emplace_back();
    metric.label = std::move(labels);
    return metric;
  }

  std::vector<prometheus::MetricFamily> families_;
};

void AddContents(const TableStats& table, Families& out) {
  const Labels labels = {{"table", table.name}};
  const Activity& activity = table.activity;
  out.Gauge("stored_steps", "Steps that the table holds.", table.steps, labels);
  out.Gauge("capacity_steps", "Steps that all of its rings can hold.", table.room, labels);
  out.Gauge("envs", "Its environments.", table.num_envs, labels);
  out.Gauge("leased_envs", "Those that a writer has.", table.leased_envs, labels);
  out.Gauge("writers", "Writers that hold a lease.", table.writers, labels);
  out.Gauge("learners", "Clients that asked or waited for a batch in the last ten seconds.", activity.learners, labels);
  out.Counter("expired_leases_total", "Writers that went silent.", activity.expired_leases, labels);
  out.Counter("appended_steps_total", "Steps appended.", table.appended, labels);
  out.Counter("sampled_slices_total", "Slices and transitions drawn.", table.sampled, labels);
  out.Counter("sampled_steps_total", "Their steps. A transition counts as one.", activity.sampled_steps, labels);
  out.Counter("dropped_slices_total", "Slices that a queue lost to overwriting.", table.dropped, labels);
  out.Counter("stale_updates_total", "Ids that an update skipped.", table.stale_updates, labels);
  if (table.appended > 0) {
    out.Gauge("replay_ratio", "Steps sampled for each one appended, since the server started.",
              static_cast<double>(activity.sampled_steps) / static_cast<double>(table.appended), labels);
  }
  out.Buckets("sample_age_steps", "Steps that a drawn slice's environment has had since its first.", activity.age,
              labels);
}

void AddTimes(const TableStats& table, Families& out) {
  constexpr std::array kCalls = {"append", "sample", "update"};  // In the order of Operation.
  for (size_t i = 0; i < kCalls.size(); ++i) {
    out.Buckets("call_duration_seconds", "Time in the table of the calls that succeeded, waits included.",
                table.activity.seconds[i], {{"table", table.name}, {"call", kCalls[i]}});
  }
  constexpr std::array<std::array<const char*, 2>, kNumWaitReasons> kReasons = {{{"append", "limiter"},
                                                                                 {"append", "queue_full"},
                                                                                 {"append", "checkpoint"},
                                                                                 {"sample", "min_steps"},
                                                                                 {"sample", "no_data"},
                                                                                 {"sample", "limiter"}}};
  for (size_t i = 0; i < kNumWaitReasons; ++i) {
    const Labels labels = {{"table", table.name}, {"call", kReasons[i][0]}, {"reason", kReasons[i][1]}};
    const Activity::Blocked& blocked = table.activity.blocked[i];
    out.Counter("blocked_seconds_total", "Time in which at least one call was waiting.", blocked.seconds, labels);
    out.Gauge("blocked_calls", "Calls that are waiting.", blocked.calls, labels);
  }
}

void AddCheckpoints(const CheckpointStats& checkpoints, Families& out) {
  out.Gauge("checkpoint_age_seconds", "Since the last checkpoint, or else since the server started.", checkpoints.age);
  out.Counter("checkpoints_total", "Checkpoints saved.", checkpoints.saved);
  out.Counter("checkpoint_failures_total", "Checkpoints that failed.", checkpoints.failed);
  out.Gauge("checkpoint_duration_seconds", "How long the last one took.", checkpoints.seconds);
  out.Gauge("checkpoint_size_bytes", "Its size.", checkpoints.bytes);
}

}  // namespace

std::vector<prometheus::MetricFamily> ToMetrics(const ServerStats& stats, int64_t connections, int64_t resident_bytes) {
  Families out;
  out.Gauge("uptime_seconds", "Since the server started.", stats.uptime);
  out.Gauge("connections", "Streams and shared-memory connections.", connections);
  out.Gauge("memory_limit_bytes", "The limit for tables and published weights.", stats.memory.limit);
  out.Gauge("memory_stored_bytes", "Reserved for them.", stats.memory.stored);
  out.Gauge("memory_in_transit_bytes", "Shared memory, and large batches and appends.", stats.memory.in_transit);
  out.Gauge("memory_resident_bytes", "The resident size of the server's process.", resident_bytes);
  if (stats.checkpoints) AddCheckpoints(*stats.checkpoints, out);
  for (const TableStats& table : stats.tables) {
    AddContents(table, out);
    AddTimes(table, out);
  }
  return std::move(out).Take();
}

}  // namespace replayring
