#include "wire/codec.h"

namespace replayring {
namespace {

void EncodeTableStats(const TableStats& table, v1::TableStats& message) {
  const Activity& activity = table.activity;
  const auto blocked = [&](WaitReason why) { return activity.blocked[static_cast<size_t>(why)].seconds; };
  message.set_name(table.name);
  message.set_device(table.device);
  message.set_table_id(table.id);
  message.set_room(table.room);
  message.set_steps(table.steps);
  message.set_writers(table.writers);
  message.set_learners(activity.learners);
  message.set_appended_steps(table.appended);
  message.set_sampled_slices(table.sampled);
  message.set_sampled_steps(activity.sampled_steps);
  message.set_age_sum(activity.age.sum());
  message.set_dropped(table.dropped);
  message.set_append_limiter_seconds(blocked(WaitReason::kAppendLimiter));
  message.set_append_queue_full_seconds(blocked(WaitReason::kQueueFull));
  message.set_sample_min_steps_seconds(blocked(WaitReason::kMinSteps));
  message.set_sample_no_data_seconds(blocked(WaitReason::kNoData));
  message.set_sample_limiter_seconds(blocked(WaitReason::kSampleLimiter));
}

}  // namespace

void EncodeStats(const ServerStats& stats, v1::GetStatsResponse& message) {
  message.set_uptime_seconds(stats.uptime);
  message.set_memory_limit_bytes(stats.memory.limit);
  message.set_stored_bytes(stats.memory.stored);
  if (stats.checkpoints) {
    message.set_checkpoint_age_seconds(stats.checkpoints->age);
    message.set_checkpoints_saved(stats.checkpoints->saved);
    message.set_checkpoints_failed(stats.checkpoints->failed);
  }
  for (const TableStats& table : stats.tables) EncodeTableStats(table, *message.add_tables());
}

}  // namespace replayring
