// Formatted errors, and the macros that pass them on.
#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace replayring {

// Makes a status of one code from a fmt format string.
template <absl::StatusCode kCode>
struct ErrorMaker {
  template <typename... Args>
  absl::Status operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return absl::Status(kCode, fmt::format(format, std::forward<Args>(args)...));
  }
};

// NOLINTBEGIN(readability-identifier-naming): these are called like functions.
inline constexpr ErrorMaker<absl::StatusCode::kInvalidArgument> InvalidArgument;
inline constexpr ErrorMaker<absl::StatusCode::kNotFound> NotFound;
inline constexpr ErrorMaker<absl::StatusCode::kFailedPrecondition> FailedPrecondition;
inline constexpr ErrorMaker<absl::StatusCode::kResourceExhausted> ResourceExhausted;
inline constexpr ErrorMaker<absl::StatusCode::kDeadlineExceeded> DeadlineExceeded;
inline constexpr ErrorMaker<absl::StatusCode::kUnavailable> Unavailable;
inline constexpr ErrorMaker<absl::StatusCode::kDataLoss> DataLoss;
// NOLINTEND(readability-identifier-naming)

inline std::string Message(const absl::Status& status) { return std::string(status.message()); }

// Puts "context: " before the message of an error.
inline absl::Status Within(const std::string& context, const absl::Status& status) {
  return status.ok() ? status : absl::Status(status.code(), context + ": " + Message(status));
}

template <typename T>
absl::StatusOr<T> Within(const std::string& context, absl::StatusOr<T> result) {
  if (!result.ok()) return Within(context, result.status());
  return result;
}

}  // namespace replayring

#define RR_RETURN_IF_ERROR(expression)                                         \
  do {                                                                         \
    if (absl::Status rr_status = (expression); !rr_status.ok()) [[unlikely]] { \
      return rr_status;                                                        \
    }                                                                          \
  } while (false)

#define RR_CONCAT_INNER(a, b) a##b
#define RR_CONCAT(a, b) RR_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define RR_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) [[unlikely]] {                            \
    return result.status();                                   \
  }                                                           \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define RR_ASSIGN_OR_RETURN(target, expression) \
  RR_ASSIGN_OR_RETURN_INNER(RR_CONCAT(rr_result_, __LINE__), target, expression)

// For invariants that no input can break. Unlike assert, it stays on under NDEBUG, which the prebuilt Abseil needs.
#define RR_CHECK(condition)                                                              \
  do {                                                                                   \
    if (!(condition)) [[unlikely]] {                                                     \
      std::fprintf(stderr, "%s:%d: check failed: %s\n", __FILE__, __LINE__, #condition); \
      std::abort();                                                                      \
    }                                                                                    \
  } while (false)
