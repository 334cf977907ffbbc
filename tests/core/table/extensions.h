// A sampler and a column that use nothing but the seams. CONTRIBUTING.md shows them as examples.
#pragma once

#include <algorithm>
#include <vector>

#include "core/table/registry.h"

namespace replayring::test {

// Draws every stored row with the same chance, by walking along the rings.
class WalkingSelector final : public Selector {
 public:
  // A real sampler has settings of its own. This one takes the prioritized samplers that are named "walk".
  static std::unique_ptr<Selector> Make(const Sampler& sampler, const SelectorContext& context) {
    return sampler.name == "walk" ? std::make_unique<WalkingSelector>(context) : nullptr;
  }

  explicit WalkingSelector(const SelectorContext& context) : episodes_(context.episodes) {
    context.arena.Reserve(rows_, context.table.num_envs);
  }

  void Add(const NewRows& rows) noexcept override {
    const RingExtent& ring = episodes_.rings()[rows.env];
    total_ += ring.head - ring.oldest - rows_[rows.env];
    rows_[rows.env] = ring.head - ring.oldest;
  }

  void Interrupt(int64_t /*env*/, const RingExtent& /*before*/) noexcept override {}

  void Clear() noexcept override {
    std::ranges::fill(rows_, 0);
    total_ = 0;
  }

  Supply Count(const StartRule& /*rule*/) noexcept override { return {static_cast<double>(total_), 1}; }

  void Select(const StartRule& /*rule*/, Random& random, Selection& selection) override {
    for (size_t i = 0; i < selection.starts.size(); ++i) {
      auto rank = static_cast<int64_t>(random.Below(total_));
      int64_t env = 0;
      while (rank >= rows_[env]) rank -= rows_[env++];
      selection.envs[i] = env;
      selection.starts[i] = episodes_.rings()[env].oldest + rank;
    }
    selection.probability = selection.least_probability = 1 / static_cast<double>(total_);
  }

 private:
  const EpisodeIndex& episodes_;
  std::span<int64_t> rows_;  // How many each ring holds.
  int64_t total_ = 0;
};

// Keeps each row in an allocation of its own, as a compressed column might.
class BoxedColumn : public Column, RowReader {
 public:
  // A real column has a setting of its own. This one takes the fields that are named "tag".
  static std::unique_ptr<Column> Make(const ColumnContext& context) {
    return context.field.name == "tag" ? std::make_unique<BoxedColumn>(context) : nullptr;
  }

  explicit BoxedColumn(const ColumnContext& context)
      : row_bytes_(RowBytes(context.field)),
        ring_rows_(context.shape.rows),
        rows_(context.shape.num_envs * ring_rows_) {}

  ColumnView view() const override { return {nullptr, 0, row_bytes_, this}; }

  absl::StatusOr<std::unique_ptr<Room>> Reserve(std::span<const AppendPlan::Run> runs, const std::byte* rows) override {
    auto room = std::make_unique<Boxes>();
    for (const AppendPlan::Run& run : runs) {
      for (int64_t row = 0; row < run.rows; ++row) {
        const std::byte* const from = rows + (run.first_row + row) * row_bytes_;
        room->boxes.emplace_back(&rows_[run.env * ring_rows_ + run.position + row], Box(from, from + row_bytes_));
      }
    }
    return room;
  }

 private:
  using Box = std::vector<std::byte>;

  struct Boxes final : Room {
    void Write() noexcept override {
      for (auto& [place, box] : boxes) *place = std::move(box);
    }

    std::vector<std::pair<Box*, Box>> boxes;
  };

  void ReadRows(int64_t env, int64_t position, int64_t rows, std::byte* out) const noexcept override {
    for (int64_t row = 0; row < rows; ++row)
      std::ranges::copy(rows_[env * ring_rows_ + position + row], out + row * row_bytes_);
  }

  const int64_t row_bytes_;
  const int64_t ring_rows_;
  std::vector<Box> rows_;
};

}  // namespace replayring::test
