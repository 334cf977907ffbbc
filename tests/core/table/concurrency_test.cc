// Writers, readers and administration at once. These also run under ThreadSanitizer.
#include <algorithm>
#include <atomic>

#include "absl/cleanup/cleanup.h"
#include "tests/support/support.h"

namespace replayring::test {
namespace {

// Runs `body` on a thread until the object is destroyed, and at least once.
std::jthread Repeat(std::function<void()> body) {
  return std::jthread([body = std::move(body)](const std::stop_token& stop) {
    do {
      body();
    } while (!stop.stop_requested());
  });
}

// Every element of step k holds k, and every fifth step ends an episode.
Table WideTable(int64_t num_envs, int64_t capacity, int64_t width) {
  return {"t", {{"wide", DType::kInt64, {width}}, {"k", DType::kInt64}}, num_envs, capacity};
}

absl::Status AppendStep(Writer& writer, int64_t k, int64_t width) {
  const std::vector<int64_t> values(width, k);
  return writer.Append({{"wide", Array::Of(values.data(), {1, width})}, {"k", Array::Of(&k, {1})}},
                       {.is_last = k % 5 == 4});
}

void ExpectWhole(const Batch& batch, Boundary boundary) {
  const int64_t width = batch.at("wide").shape()[2];
  for (int64_t at = 0; at < batch.steps().size(); ++at) {
    const int64_t k = batch.steps().data<int64_t>()[at];
    const std::span<const int64_t> row(batch.at("wide").data<int64_t>() + at * width, width);
    ASSERT_EQ(batch.at("k").data<int64_t>()[at], k);
    ASSERT_EQ(std::ranges::count(row, k), width);
    const bool last = batch.is_last().data<bool>()[at];
    ASSERT_EQ(last && !batch.is_interrupted().data<bool>()[at], k % 5 == 4);
    if (last && boundary != Boundary::kCross && (at + 1) % batch.length() != 0) {
      ASSERT_TRUE(boundary == Boundary::kPad && !batch.mask().data<bool>()[at + 1]);
    }
  }
}

// Each environment has a writer that closes and reopens now and then, and each boundary a reader. All of them must
// finish a quota while the others are at work, so neither side can starve.
void Contend(const Table& table, int64_t batch_size, int64_t quota, bool clear) {
  const Client client = LocalClient(table);
  const int64_t width = table.fields[0].shape[0];
  std::atomic<int64_t> unfinished = table.num_envs + 3;
  std::jthread clearer;
  if (clear) {
    clearer = Repeat([&] {
      const absl::Status drawn = client.Sample("t", {.batch_size = 1, .timeout = 0}).status();
      if (!absl::IsDeadlineExceeded(drawn)) Ok(drawn.ok() ? client.Clear("t") : drawn);
    });
  }
  std::vector<std::jthread> threads;
  threads.reserve(table.num_envs);
  for (int64_t env = 0; env < table.num_envs; ++env) {
    threads.emplace_back([&, env] {
      Writer writer = Ok(client.NewWriterFor("t", {env}));
      for (int64_t k = 0; unfinished > 0; ++k) {
        Ok(AppendStep(writer, k, width));
        if (k == quota) --unfinished;
        if (k % 23 != 0) continue;
        Ok(writer.Close());
        writer = Ok(client.NewWriterFor("t", {env}));
      }
    });
  }
  for (const Boundary boundary : {Boundary::kEpisode, Boundary::kCross, Boundary::kPad}) {
    threads.emplace_back([&, boundary] {
      for (int64_t i = 0; i < quota; ++i) {
        ExpectWhole(Ok(client.Sample("t", {.batch_size = batch_size, .length = 3, .boundary = boundary})), boundary);
      }
      --unfinished;
    });
  }
}

TEST(ConcurrencyTest, StacksAndUpdatesAreWholeWhileAQueueAndALimiterPaceTheWriter) {
  constexpr int64_t kWidth = 20'000;
  constexpr int64_t kSteps = 150;
  Table table = WideTable(1, 8, kWidth);
  table.samplers = {{"per", Prioritized{.n_step = 2, .history = 2}}, {"fifo", Queue{.length = 1, .period = 1}}};
  table.limiter = SamplesPerInsert{.ratio = 1, .tolerance = 20};
  const Client client = LocalClient(table);
  const std::jthread learner = Repeat([&] {
    const absl::StatusOr<Transitions> drawn = client.SampleTransitions(
        "t", {.batch_size = 3, .reward = "k", .sampler = "per", .stack = {{"wide", 3}}, .timeout = 0.01});
    if (absl::IsDeadlineExceeded(drawn.status())) return;  // The limiter holds it.
    Ok(drawn.status());
    for (int64_t frame = 0; frame < 9; ++frame) {
      const std::span<const int64_t> row(drawn->at("wide").data<int64_t>() + frame * kWidth, kWidth);
      const int64_t start = drawn->start().data<int64_t>()[frame / 3];
      ASSERT_EQ(row[0] % 1000, std::max(start - 2 + frame % 3, start / 5 * 5));
      ASSERT_EQ(std::ranges::count(row, row[0]), kWidth);
    }
    Ok(client.UpdatePriorities("t", drawn->ids(), drawn->start()));
    const int64_t thousand = 1000;
    const Array thousands(const_cast<int64_t*>(&thousand), DType::kInt64, {3, 2, kWidth}, {0, 0, 0});
    Ok(client.Update("t", drawn->ids(), {{"wide", thousands}}, {.reduce = Reduce::kAdd}));
  });
  Writer writer = Ok(client.NewWriter("t", 1));
  const std::jthread actor([&] {
    absl::Status status;
    for (int64_t k = 0; status.ok(); ++k) status = AppendStep(writer, k, kWidth);
    EXPECT_THAT(status, Fails(absl::StatusCode::kFailedPrecondition, "closed"));
  });
  const absl::Cleanup stop_actor = [&] { EXPECT_EQ(writer.Close(), absl::OkStatus()); };
  // A full queue lifts the limiter, so each of these slices comes whatever the other learner has taken.
  for (int64_t k = 0; k < kSteps; ++k) {
    const Batch batch = Ok(client.Sample("t", {.batch_size = 1, .sampler = "fifo"}));
    const std::span<const int64_t> row(batch.at("wide").data<int64_t>(), kWidth);
    ASSERT_EQ(row[0] % 1000, k);
    ASSERT_EQ(std::ranges::count(row, row[0]), kWidth);
  }
}

TEST(ConcurrencyTest, NoBatchIsTornOnATinyRing) { Contend(WideTable(1, 4, 16), 8, 1500, /*clear=*/false); }

TEST(ConcurrencyTest, NoBatchIsTornWhenTheKernelsRunInParallel) {
  Contend(WideTable(2, 4, 40'000), 2, 25, /*clear=*/false);
}

TEST(ConcurrencyTest, NoBatchIsTornAcrossClears) { Contend(WideTable(2, 8, 16), 8, 100, /*clear=*/true); }

TEST(ConcurrencyTest, ThreadsThatShareAWriterLoseNothing) {
  const Client client = LocalClient(CountingTable(4, 500));
  Writer writer = Ok(client.NewWriter("t", 4));
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int64_t env = 0; env < 4; ++env) {
      threads.emplace_back([&, env] {
        for (int64_t k = 0; k < 500; ++k) AppendCounting(writer, env, k, 1, /*finish=*/false);
      });
    }
  }
  const Batch batch = Ok(client.Read("t", std::vector<int64_t>{0, 1, 2, 3}, std::vector<int64_t>(4), {.length = 500}));
  EXPECT_EQ(Values<int64_t>(batch.at("k")), Values<int64_t>(batch.steps()));
}

TEST(ConcurrencyTest, ThreadsThatShareAStreamGetEachBatchOnce) {
  const Client client = LocalClient(CountingTable(1, 100'000));
  Writer writer = Ok(client.NewWriter("t", 1));
  AppendCounting(writer, 0, 0, 100'000, /*finish=*/false);
  const auto drain = [&](int threads, int64_t prefetch) {
    BatchStream stream = Ok(client.Stream("t", {.batch_size = 1, .seed = 1, .prefetch = prefetch}));
    std::vector<int64_t> starts(300);
    {
      std::vector<std::jthread> readers;
      readers.reserve(threads);
      for (int first = 0; first < threads; ++first) {
        readers.emplace_back([&, first] {
          for (size_t i = first; i < starts.size(); i += threads)
            starts[i] = *Ok(stream.Next()).start().data<int64_t>();
        });
      }
    }
    std::ranges::sort(starts);
    return starts;
  };
  EXPECT_EQ(drain(3, 2), drain(1, 0));
  EXPECT_EQ(drain(3, 0), drain(1, 2));
}

TEST(ConcurrencyTest, AFetchNeverMixesVersions) {
  const Client client = LocalClient(CountingTable(1, 1));
  int64_t version = 0;
  const std::jthread publisher = Repeat([&] {
    const std::vector<int64_t> values(500, ++version);
    Ok(client.Publish("w", {{"a", Array::Of(values.data(), {500})}, {"b", Array::Of(values.data(), {500})}}));
  });
  for (int64_t seen = 0, i = 0; i < 300; ++i) {
    const Weights weights = Ok(client.Fetch("w", seen));
    ASSERT_GT(weights.version, std::exchange(seen, weights.version));
    for (const auto& [name, array] : weights.arrays) ASSERT_EQ(std::ranges::count(Values<int64_t>(array), seen), 500);
  }
}

TEST(ConcurrencyTest, DeletingATableOrClosingAClientEndsEveryCallCleanly) {
  for (int round = 0; round < 20; ++round) {
    const Client client = LocalClient(WideTable(1, 8, 16));
    Writer writer = Ok(client.NewWriter("t", 1));
    BatchStream stream = Ok(client.Stream("t", {.batch_size = 4}));
    std::array<absl::Status, 3> ends;
    {
      const std::jthread actor([&] {
        for (int64_t k = 0; ends[0].ok(); ++k) ends[0] = AppendStep(writer, k, 16);
      });
      const std::jthread learner([&] {
        while (ends[1].ok()) ends[1] = stream.Next().status();
      });
      const std::jthread starved([&] { ends[2] = client.Sample("t", {.batch_size = 1, .length = 6}).status(); });
      ExpectWhole(Ok(client.Sample("t", {.batch_size = 4, .length = 2})), Boundary::kEpisode);
      Ok(round % 2 == 0 ? client.DeleteTable("t") : client.Close());
    }
    for (const absl::Status& end : ends) {
      EXPECT_TRUE(round % 2 == 0 ? absl::IsNotFound(end) : absl::IsFailedPrecondition(end) || absl::IsOutOfRange(end))
          << end;
    }
  }
}

}  // namespace
}  // namespace replayring::test
