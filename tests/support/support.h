// What the C++ tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "core/database/database.h"
#include "replayring/client.h"
#include "replayring/server.h"

namespace replayring::test {

// The value, or an exception that fails the test with the error's text.
inline void Ok(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Ok(absl::StatusOr<T> result) {
  Ok(result.status());
  return *std::move(result);
}

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P2(Fails, code, text, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << "which is " << status.ToString();
  return status.code() == code && status.ToString().find(text) != std::string::npos;
}

template <typename T>
std::vector<T> Values(const Array& array) {
  if (array.data<T>() == nullptr || !array.contiguous())
    throw std::runtime_error("not a contiguous array of this type");
  return std::vector<T>(array.data<T>(), array.data<T>() + array.size());
}

// An array that owns a copy of `values`.
template <typename T>
Array Own(const std::vector<T>& values, Shape shape) {
  const auto memory = std::make_shared<T[]>(values.size() + 1);
  std::copy(values.begin(), values.end(), memory.get());
  return {memory.get(), DTypeOf<T>(), std::move(shape), {}, memory};
}

// ThreadSanitizer reports false races inside a prebuilt oneTBB, so tests can run the kernels on plain threads.
class PlainThreads final : public Executor {
 public:
  explicit PlainThreads(int64_t threads) : threads_(threads) {}
  int64_t threads() const override { return threads_; }

 private:
  void RunParallel(int64_t count, absl::FunctionRef<void(int64_t)> task) override {
    std::vector<std::jthread> workers;
    workers.reserve(threads_);
    for (int64_t first = 0; first < threads_; ++first) {
      workers.emplace_back([=, this] {
        for (int64_t i = first; i < count; i += threads_) task(i);
      });
    }
  }

  int64_t threads_;
};

inline void MapOnHost(Arena& arena) { Ok(arena.Map(ProcessPool()->allocator())); }

// A local client of a database with no server around it.
inline Client LocalClient(const Table& table, int64_t threads = 3) {
  const auto database = Ok(Database::Create({.executor = std::make_shared<PlainThreads>(threads)}));
  Ok(database->CreateTable(table));
  return Ok(internal::ConnectLocal(database, {.timeout = 60}));
}

// A table whose steps hold one number.
inline Table CountingTable(int64_t num_envs, int64_t capacity) {
  return {"t", {{"k", DType::kInt64}}, num_envs, capacity};
}

// Appends first, first + 1, ... to one environment of a CountingTable, as a whole episode or as part of one.
inline void AppendCounting(Writer& writer, int64_t env, int64_t first, int64_t count, bool finish) {
  std::vector<int64_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = first + i;
  std::vector<bool> last(count);
  last.back() = finish;
  Ok(writer.Extend({{"k", Own(values, {1, count})}}, {.is_last = Own(last, {1, count}), .envs = std::vector{env}}));
}

}  // namespace replayring::test
