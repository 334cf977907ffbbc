// A seeded random sequence of operations on one table, checked against the brute-force model.
#pragma once

#include <optional>

#include "core/base/random.h"
#include "tests/support/model.h"
#include "tests/support/support.h"

namespace replayring::test {

class Scenario {
 public:
  // `sampler` is the name of a sampler that covers the same starts as a uniform draw of length 1, or is empty.
  Scenario(Client client, uint64_t seed, const std::string& sampler = "")
      : client_(std::move(client)),
        random_(seed),
        scale_(seed % 8 == 7 ? 30 : 1),
        table_{"t",
               {{"k", DType::kInt64}, {"tag", DType::kUInt8, {3}}},
               1 + Below(4),
               scale_ > 1 ? 100 + Below(400) : 1 + Below(seed % 2 ? 40 : 9)},
        end_odds_(2 + Below(6 * (1 + scale_))),
        model_(table_.num_envs, table_.capacity) {
    if (!sampler.empty()) table_.samplers = {{sampler, Prioritized{}}};
    Ok(client_.CreateTable(table_));
    writer_ = std::make_unique<Writer>(Ok(client_.NewWriter("t", table_.num_envs)));
  }

  void Step() {
    const int64_t choice = Below(100);
    if (choice < 60) return Write(choice < 35);
    Ok(writer_->Flush());
    if (choice < 85) return CheckSample();
    if (choice < 94) return CheckRead();
    if (choice < 96) {
      Ok(client_.Clear("t"));
      return model_.Clear();
    }
    Ok(writer_->Close());
    for (int64_t env = 0; env < table_.num_envs; ++env) model_.Interrupt(env);
    writer_ = std::make_unique<Writer>(Ok(client_.NewWriter("t", table_.num_envs)));
  }

  void Finish() {
    Ok(writer_->Close());
    int64_t steps = 0;
    int64_t appended = 0;
    for (int64_t env = 0; env < table_.num_envs; ++env) {
      steps += model_.head(env) - model_.oldest(env);
      appended += model_.head(env);
    }
    const TableInfo info = Ok(client_.Info("t"));
    EXPECT_EQ(std::tuple(info.steps, info.appended, info.sampled), std::tuple(steps, appended, sampled_));
    Ok(client_.DeleteTable("t"));
  }

 private:
  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_.Below(bound)); }
  static uint8_t Tag(int64_t value, int64_t i) { return static_cast<uint8_t>(value * (i + 1)); }

  // A masked append, or an extend that may be longer than the ring, on some environments in any order.
  void Write(bool single) {
    std::vector<int64_t> envs;
    for (int64_t env = 0; env < table_.num_envs; ++env) {
      if (Below(4) != 0) envs.insert(envs.begin() + Below(std::ssize(envs) + 1), env);
    }
    const int64_t length = single ? 1 : Below(Below(8) == 0 ? 3 * table_.capacity : 7 * scale_);
    std::vector<int64_t> values;
    std::vector<uint8_t> tags;
    std::vector<bool> last;
    std::vector<bool> terminal;
    std::vector<bool> mask;
    for (const int64_t env : envs) {
      mask.push_back(!single || Below(4) != 0);
      for (int64_t t = 0; t < length; ++t) {
        values.push_back(++counter_);
        for (int64_t i = 0; i < 3; ++i) tags.push_back(Tag(counter_, i));
        last.push_back(Below(end_odds_) == 0);
        terminal.push_back(last.back() && Below(2) == 0);
        if (mask.back()) model_.Append(env, counter_, last.back(), terminal.back());
      }
    }
    const Shape leading = single ? Shape{std::ssize(envs)} : Shape{std::ssize(envs), length};
    Shape tag_shape = leading;
    tag_shape.push_back(3);
    const Arrays steps = {{"tag", Own(tags, tag_shape)}, {"k", Own(values, leading)}};
    Ok(single ? writer_->Append(steps, {Own(last, leading), Own(terminal, leading), envs, Own(mask, leading)})
              : writer_->Extend(steps, {Own(last, leading), Own(terminal, leading), envs}));
  }

  void CheckSample() {
    const bool named = !table_.samplers.empty() && Below(3) == 0;
    const auto boundary = named ? Boundary::kEpisode : static_cast<Boundary>(Below(3));
    const int64_t length = named ? 1 : 1 + Below(Below(3) == 0 ? table_.capacity + 2 : 5 * scale_);
    const std::set<Model::Start> eligible = model_.Eligible(length, boundary);
    // Either so many draws that missing an eligible start has a chance below 1e-10, or very few.
    const bool exhaustive = Below(2) == 0;
    const int64_t draws = 1 + (exhaustive ? 30 * std::ssize(eligible) : Below(2));
    const absl::StatusOr<Batch> batch = client_.Sample("t", {.batch_size = draws,
                                                             .length = length,
                                                             .boundary = boundary,
                                                             .sampler = named ? table_.samplers[0].name : "",
                                                             .time_major = Below(2) == 0,
                                                             .seed = random_.Next(),
                                                             .timeout = eligible.empty() ? Timeout(0) : Timeout()});
    if (length > table_.capacity && boundary != Boundary::kPad) {
      ASSERT_THAT(batch, Fails(absl::StatusCode::kInvalidArgument, "above the capacity"));
    } else if (eligible.empty()) {
      ASSERT_THAT(batch, Fails(absl::StatusCode::kDeadlineExceeded, "table \"t\""));
    } else {
      sampled_ += draws;
      std::set<Model::Start> drawn;
      for (int64_t b = 0; b < Ok(batch).batch_size(); ++b) {
        const Model::Start start(batch->env().data<int64_t>()[b], batch->start().data<int64_t>()[b]);
        ASSERT_TRUE(eligible.contains(start));
        ASSERT_EQ(batch->probability().data<double>()[b], 1.0 / static_cast<double>(eligible.size()));
        if (drawn.insert(start).second) CheckSlice(*batch, b, start, boundary == Boundary::kPad);
      }
      if (exhaustive) {
        ASSERT_EQ(drawn, eligible);
      }
    }
  }

  void CheckRead() {
    const int64_t env = Below(table_.num_envs);
    const int64_t length = 1 + Below(table_.capacity);
    const int64_t start = std::max<int64_t>(0, model_.oldest(env) - 1 + Below(table_.capacity - length + 3));
    const absl::StatusOr<Batch> batch = client_.Read("t", {&env, 1}, {&start, 1}, {.length = length});
    if (start < model_.oldest(env) || start + length > model_.head(env)) {
      ASSERT_THAT(batch, Fails(absl::StatusCode::kNotFound, "cannot read"));
    } else {
      CheckSlice(Ok(batch), 0, {env, start}, /*pad=*/false);
    }
  }

  void CheckSlice(const Batch& batch, int64_t b, Model::Start start, bool pad) const {
    const std::vector<Model::Row> rows = model_.Slice(start, batch.length(), pad);
    // Under the sanitizers, looking these up costs more than checking a row.
    const auto* values = batch.at("k").data<int64_t>();
    const auto* tags = batch.at("tag").data<uint8_t>();
    const auto* steps = batch.steps().data<int64_t>();
    const auto* mask = batch.mask().data<bool>();
    const auto* first = batch.is_first().data<bool>();
    const auto* last = batch.is_last().data<bool>();
    const auto* terminal = batch.is_terminal().data<bool>();
    const auto* interrupted = batch.is_interrupted().data<bool>();
    for (int64_t t = 0; t < batch.length(); ++t) {
      const int64_t at = batch.time_major() ? t * batch.batch_size() + b : b * batch.length() + t;
      const Model::Row& row = rows[t];
      ASSERT_EQ(values[at], row.value);
      ASSERT_EQ(steps[at], row.stored ? start.second + t : 0);
      ASSERT_EQ((std::array{mask[at], first[at], last[at], terminal[at], interrupted[at]}),
                (std::array{row.stored, row.first, row.last, row.terminal, row.interrupted}));
      for (int64_t i = 0; i < 3; ++i) ASSERT_EQ(tags[3 * at + i], Tag(row.value, i));
    }
  }

  Client client_;
  Random random_;
  int64_t scale_;  // Some scenarios have slices long enough for their flags to be summarized.
  Table table_;
  int64_t end_odds_;
  Model model_;
  std::unique_ptr<Writer> writer_;
  int64_t counter_ = 0;
  int64_t sampled_ = 0;
};

inline void RunScenarios(const Client& client, uint64_t seeds, const std::string& sampler = "") {
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    Scenario scenario(client, seed, sampler);
    for (int step = 0; step < 150; ++step) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", step " << step);
      ASSERT_NO_FATAL_FAILURE(scenario.Step());
    }
    scenario.Finish();
  }
}

}  // namespace replayring::test
