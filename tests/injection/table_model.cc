#include "tests/injection/table_model.h"

#include <cmath>

#include "core/base/status.h"

namespace replayring::test {
namespace {

Model::Start StartOf(const Batch& batch, int64_t index) {
  return {batch.env().data<int64_t>()[index], batch.start().data<int64_t>()[index]};
}

}  // namespace

Table TableModel::table() const {
  Table table = CountingTable(kEnvs, kCapacity);
  if (sampler_ == "prioritized") table.samplers = {{sampler_, Prioritized{.alpha = 1}}};
  if (has_queue()) table.samplers = {{sampler_, Queue{.period = 1}}};
  return table;
}

Extension TableModel::Extend(int64_t rows) {
  std::vector<int64_t> values;
  std::vector<bool> last;
  std::vector<double> priorities;
  for (int64_t env = 0; env < kEnvs; ++env) {
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t step = rows_.head(env);
      values.push_back(100 * env + step);
      last.push_back(row == 1);
      priorities.push_back(priorities_[{env, step}] = static_cast<double>(1 + step + env));
      rows_.Append(env, values.back(), last.back(), /*terminal=*/false);
    }
  }
  Extension call{{{"k", Own(values, {kEnvs, rows})}}, {.is_last = Own(last, {kEnvs, rows})}};
  if (sampler_ == "prioritized") call.options.priority = {{sampler_, Own(priorities, {kEnvs, rows})}};
  return call;
}

void TableModel::InterruptEpisodes() {
  for (int64_t env = 0; env < kEnvs; ++env) rows_.Interrupt(env);
}

void TableModel::Take(const Batch& batch) {
  for (int64_t i = 0; i < batch.batch_size(); ++i) {
    ASSERT_TRUE(rows_.Eligible(1, Boundary::kCross).contains(StartOf(batch, i)));
    EXPECT_EQ(RowDifference(batch, i), "");
    EXPECT_TRUE(!has_queue() || taken_.insert(StartOf(batch, i)).second) << "a slice of the queue came twice";
  }
}

std::string TableModel::RowDifference(const Batch& batch, int64_t index) const {
  const Model::Start start = StartOf(batch, index);
  const Model::Row row = rows_.Slice(start, 1, /*pad=*/false).front();
  const int64_t at = index * batch.length();
  const bool same = batch.at("k").data<int64_t>()[at] == row.value + (added_.contains(start) ? added_.at(start) : 0) &&
                    batch.is_first().data<bool>()[at] == row.first && batch.is_last().data<bool>()[at] == row.last &&
                    batch.is_interrupted().data<bool>()[at] == row.interrupted;
  return same ? "" : fmt::format("step {} of environment {} has another value or flag", start.second, start.first);
}

std::string TableModel::DrawDifference(const Client& client, int64_t length, const std::string& sampler) const {
  const std::set<Model::Start> eligible = rows_.Eligible(length, Boundary::kEpisode);
  if (eligible.empty()) return "";
  const auto weight = [&](const Model::Start& start) { return sampler.empty() ? 1 : priorities_.at(start); };
  double total = 0;
  for (const Model::Start& start : eligible) total += weight(start);

  const Batch batch = Ok(client.Sample("t", {.batch_size = 2048, .length = length, .sampler = sampler, .seed = 0}));
  std::set<Model::Start> drawn;
  for (int64_t i = 0; i < batch.batch_size(); ++i) {
    const Model::Start start = StartOf(batch, i);
    if (!drawn.insert(start).second) continue;
    if (!eligible.contains(start)) return fmt::format("step {} cannot start {} rows", start.second, length);
    if (std::string difference = RowDifference(batch, i); !difference.empty()) return difference;
    const double probability = batch.probability().data<double>()[i];
    if (std::abs(probability * total / weight(start) - 1) > 1e-5) {
      return fmt::format("step {} has a probability of {}, not {}", start.second, probability, weight(start) / total);
    }
  }
  return drawn == eligible ? "" : fmt::format("only {} of {} starts are drawn", drawn.size(), eligible.size());
}

std::string TableModel::Difference(const Client& client) const {
  const TableInfo info = Ok(client.Info("t"));
  if (info.appended != kEnvs * rows_.head(0) || info.steps != kEnvs * (rows_.head(0) - rows_.oldest(0))) {
    return fmt::format("the table has {} of {} steps", info.steps, info.appended);
  }
  return DrawDifference(client, 1, "") + DrawDifference(client, 2, "") +
         (sampler_ == "prioritized" ? DrawDifference(client, 1, sampler_) : "");
}

void TableModel::ExpectSameAndDrain(const Client& client) {
  ASSERT_EQ(Difference(client), "");
  if (!has_queue()) return;
  const auto queued = std::ranges::count_if(rows_.Eligible(1, Boundary::kCross),
                                            [&](const Model::Start& start) { return !taken_.contains(start); });
  // This waits for slices that are still on their way back from a call that failed.
  if (queued > 0) Take(Ok(client.Sample("t", {.batch_size = queued, .sampler = sampler_})));
  EXPECT_EQ(Ok(client.Sample("t", {.batch_size = 1, .sampler = sampler_, .min_batch_size = 0})).batch_size(), 0);
}

}  // namespace replayring::test
