// What the benchmarks share: the workloads, and timing by alternation.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/table.h"

namespace replayring::bench {

inline constexpr int kThreads = 2;
inline constexpr int64_t kEpisodeLength = 1000;

struct Workload {
  std::string name;
  Table table;
  int64_t batch_size;
  int64_t length;
};

// scalar, vector, transition and pixels.
const Workload& FindWorkload(std::string_view name);

struct Contender {
  std::string name;
  std::function<void()> run;
  std::function<void()> prepare = {};  // Before each run, untimed.
};

// Each contender's median time in microseconds. They take turns, a few runs at a time, for about `seconds` in all.
std::vector<double> Race(const std::vector<Contender>& contenders, double seconds);

// Ends the program: a figure for a wrong result is worthless.
void Require(bool condition, const std::string& what);
void Require(const absl::Status& status);

template <typename T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

// The word for a figure beside its target.
inline const char* Verdict(bool met) { return met ? "met" : "MISSED"; }

void PrintAgainstLibtorch(const std::string& name, double ours, double theirs, const std::string& their_form);
void RaceScalarHotByThreads();

void BenchGather();
void BenchKernels();
void BenchScaling();
void BenchScatter();
void BenchSelection();
void BenchMemory();
void BenchOverheads();
void BenchVectorOps();

}  // namespace replayring::bench
