#pragma once

#include <cstdint>
#include <limits>

namespace replayring {

// Divides by one number again and again, with a multiplication: a 64-bit division takes 15 to 90 cycles.
class Divider {
 public:
  struct Result {
    int64_t quotient;
    int64_t remainder;
  };

  constexpr Divider() : Divider(1) {}
  constexpr explicit Divider(int64_t divisor)
      : divisor_(divisor), reciprocal_(std::numeric_limits<uint64_t>::max() / static_cast<uint64_t>(divisor)) {}

  constexpr int64_t divisor() const { return divisor_; }

  // `value` is not negative. Below 2^63, the estimate is at most one too low.
  constexpr Result Divide(int64_t value) const {
    const auto estimate =
        static_cast<int64_t>(static_cast<__uint128_t>(static_cast<uint64_t>(value)) * reciprocal_ >> 64);
    const int64_t rest = value - estimate * divisor_;
    return rest >= divisor_ ? Result{estimate + 1, rest - divisor_} : Result{estimate, rest};
  }

 private:
  int64_t divisor_;
  uint64_t reciprocal_;
};

}  // namespace replayring
