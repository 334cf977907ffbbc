#pragma once

#include <memory>
#include <vector>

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
  Selector& selector(std::optional<size_t> sampler) const {
    return *selectors_[sampler.value_or(selectors_.size() - 1)];
  }
  int64_t dropped() const;

  // Before the runs of each of a writer's calls.
  void BeginCall() noexcept;
  // Makes a ring's next rows part of the table, once their fields have been written. `flags` are zero, but for an
  // episode's last row. `priorities` has an array for each named sampler, or null, and the run begins at its
  // `first_row`.
  void AddRun(int64_t env, std::span<const uint8_t> flags, std::span<const std::byte* const> priorities,
              int64_t first_row) noexcept;
  // Ends a ring's open episode, if it has one. That changes the flags of a stored row.
  void Interrupt(int64_t env) noexcept;
  void Clear() noexcept;
  // Has a ring that is new go on from `step`, in an episode that began at `episode_start`.
  void StartAt(int64_t env, int64_t step, int64_t episode_start) { episodes_.StartAt(env, step, episode_start); }

 private:
  Storage storage_;
  EpisodeIndex episodes_;
  std::vector<std::unique_ptr<Selector>> selectors_;  // That of uniform draws comes last.
};

}  // namespace replayring
