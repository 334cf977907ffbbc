#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <type_traits>
#include <vector>

#include "core/base/sizes.h"
#include "core/memory/buffer_pool.h"

namespace replayring {

// All the memory that a table will ever need for its rows and indexes, mapped at once. So an append allocates nothing,
// what the table is charged is what it maps, and deleting it gives everything back to the system.
//
// Each part of the table reserves its arrays in its constructor. They stay empty until Map() is called.
class Arena {
 public:
  enum class Region : uint8_t {
    kHugePages,   // For what is read at random, all over.
    kSmallPages,  // For what may stay mostly untouched, and so takes up no RAM.
    kDevice,      // On the table's GPU. It is not zeroed.
  };

  // Has Map() point `array` at `count` items whose bytes are all zero. `array` must not move until then.
  template <typename T>
  void Reserve(std::span<T>& array, int64_t count, Region region = Region::kHugePages) {
    static_assert(std::is_trivially_copyable_v<T>);
    Block& block = blocks_[static_cast<size_t>(region)];
    bindings_.emplace_back([&array, &block, offset = block.bytes, count] {
      array = {reinterpret_cast<T*>(block.memory.get() + offset), static_cast<size_t>(count)};
    });
    block.bytes = SizeSum(block.bytes, RoundUp(SizeProduct(count, sizeof(T)), kCacheLine));
  }

  int64_t host_bytes() const;
  // `on_device` is called only if something was reserved there.
  absl::Status Map(Allocator on_device);

 private:
  struct Block {
    int64_t bytes = 0;
    Buffer memory;
  };

  std::array<Block, 3> blocks_;  // By Region.
  std::vector<std::function<void()>> bindings_;
};

}  // namespace replayring
