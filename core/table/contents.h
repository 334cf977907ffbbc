#pragma once

#include <memory>
#include <vector>

#include "core/selection/uniform/uniform_selector.h"
#include "core/table/registry.h"

namespace replayring {

// What a table stores: its rows, and the indexes that follow them. It keeps the two in step.
//
// It is not thread-safe, except that the fields' rows are copied in and out of `storage` without the table's lock.
class TableContents {
 public:
  TableContents(const Table& table, const Registry& registry, Executor& executor, Arena& arena);
  TableContents(const TableContents&) = delete;
  TableContents& operator=(const TableContents&) = delete;

  Storage& storage() { return storage_; }
  const EpisodeIndex& episodes() const { return episodes_; }
  // Of a named sampler, by its place in the table's settings, or else of uniform draws.
  Selector& selector(std::optional<size_t> sampler) const { return sampler ? *named_[*sampler] : *uniform_; }
  int64_t dropped() const;

  // Makes the steps part of the table, once their fields have been written. Their flags are zero, but for an episode's
  // last row. `priorities` has an array or null for each named sampler, or is empty.
  void Add(const Steps& steps, std::span<const std::byte* const> priorities) noexcept;
  // Ends a ring's open episode, if it has one. That changes the flags of a stored row.
  void Interrupt(int64_t env) noexcept;
  void Clear() noexcept;
  // Has a ring that is new go on from `step`, in an episode that began at `episode_start`.
  void StartAt(int64_t env, int64_t step, int64_t episode_start) { episodes_.StartAt(env, step, episode_start); }

 private:
  void AddRun(int64_t env, std::span<const uint8_t> flags, const RingExtent& before);

  Storage storage_;
  EpisodeIndex episodes_;
  const std::unique_ptr<UniformSelector> uniform_;
  std::vector<std::unique_ptr<Selector>> named_;
};

}  // namespace replayring
