#include "bench/fill.h"

#include <algorithm>

#include "bench/harness.h"
#include "core/base/random.h"
#include "core/base/sizes.h"
#include "core/memory/buffer_pool.h"
#include "core/request/schema.h"

namespace replayring::bench {

void FillTable(const Client& client, const Table& table,
               absl::FunctionRef<void(int64_t first_step, const Arrays& steps)> observe) {
  constexpr int64_t kPieceBytes = int64_t{4} << 20;
  const int64_t piece = std::max<int64_t>(1, kPieceBytes / (table.num_envs * RowBytes(table)));
  const std::shared_ptr<BufferPool> pool = BufferPool::Create();
  Random random(1);
  Writer writer = Require(client.NewWriter(table.name, table.num_envs));
  for (int64_t first = 0; first < table.capacity; first += piece) {
    const Shape leading = {table.num_envs, std::min(piece, table.capacity - first)};
    std::vector<ArrayType> types;
    types.reserve(table.fields.size() + 1);
    for (const Field& field : table.fields) types.push_back({field.dtype, Prepend(leading, field.shape)});
    types.push_back({DType::kBool, leading});
    const std::vector<Array> arrays = Require(AllocateArrays(types, pool->allocator()));

    Arrays steps;
    for (size_t i = 0; i < table.fields.size(); ++i) {
      // No byte is zero, and no float is a NaN. The arrays are padded to whole cache lines.
      std::generate_n(reinterpret_cast<uint64_t*>(arrays[i].bytes()), DivideUp(arrays[i].size_bytes(), 8),
                      [&] { return (random.Next() & 0x3f3f3f3f3f3f3f3f) | 0x0101010101010101; });
      steps.Add(table.fields[i].name, arrays[i]);
    }
    const Array& is_last = arrays.back();
    for (int64_t i = 0; i < is_last.size(); ++i) {
      is_last.data<bool>()[i] = (first + i % leading[1] + 1) % kEpisodeLength == 0;
    }
    Require(writer.Extend(steps, {.is_last = is_last}));
    observe(first, steps);
  }
  Require(writer.Close());
}

}  // namespace replayring::bench
