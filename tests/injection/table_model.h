// What the table "t" of the injection tests should hold, and the comparison with what a server has.
#pragma once

#include <map>
#include <set>
#include <string>

#include "tests/support/model.h"
#include "tests/support/support.h"

namespace replayring::test {

// The arguments of one Writer::Extend(), made in advance so that the call is all that allocates.
struct Extension {
  Arrays steps;
  ExtendOptions options;
};

class TableModel {
 public:
  static constexpr int64_t kEnvs = 2;
  static constexpr int64_t kCapacity = 8;

  // `sampler` is "uniform", "prioritized" or "queue". A table of the last two kinds has a sampler of that name.
  explicit TableModel(std::string sampler) : sampler_(std::move(sampler)) {}

  Table table() const;
  bool has_queue() const { return sampler_ == "queue"; }
  // Returns the name that draws from the table's own sampler.
  std::string sampler_name() const { return sampler_ == "uniform" ? "" : sampler_; }

  // Appends `rows` rows to each environment, with an episode's end at the second, and returns the call that does so.
  Extension Extend(int64_t rows);
  void InterruptEpisodes();
  void Clear() { rows_.Clear(); }
  void AddToValue(const SliceId& id, int64_t amount) { added_[{id.env, id.start}] += amount; }
  void SetPriority(const SliceId& id, double priority) { priorities_[{id.env, id.start}] = priority; }
  // Checks the contents of a batch of single rows. If the table has a queue, they must be queued, and then are no more.
  void Take(const Batch& batch);

  // Returns the first difference in the rows, flags, counters or probabilities, or an empty string.
  std::string Difference(const Client& client) const;
  // Expects no difference, and then empties the queue, if there is one, to see that it held the right slices.
  void ExpectSameAndDrain(const Client& client);

 private:
  std::string RowDifference(const Batch& batch, int64_t index) const;
  std::string DrawDifference(const Client& client, int64_t length, const std::string& sampler) const;

  std::string sampler_;
  Model rows_{kEnvs, kCapacity};
  std::map<Model::Start, int64_t> added_;
  std::map<Model::Start, double> priorities_;
  std::set<Model::Start> taken_;
};

}  // namespace replayring::test
