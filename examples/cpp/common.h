// What the example actor and learner agree on.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "replayring/client.h"

namespace example {

inline constexpr int64_t kObservations = 4;
inline constexpr int64_t kActions = 2;
inline constexpr int64_t kHidden = 64;

inline replayring::Table CartPoleTable() {
  using replayring::DType;
  return {.name = "cartpole",
          .fields = {{"obs", DType::kFloat32, {kObservations}}, {"action", DType::kInt64}, {"reward", DType::kFloat32}},
          .num_envs = 32,
          .capacity = 10'000,
          .min_steps = 500};
}

inline void OrExit(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << "\n";
  std::_Exit(EXIT_FAILURE);
}

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  OrExit(result.status());
  return *std::move(result);
}

// Creating a table takes an admin's token, so a server that has tokens brings its own.
inline void CreateTableIfMissing(const replayring::Client& client) {
  const absl::Status status = client.Info("cartpole").status();
  OrExit(absl::IsNotFound(status) ? client.CreateTable(CartPoleTable()) : status);
}

}  // namespace example
