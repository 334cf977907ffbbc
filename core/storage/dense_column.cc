#include "core/storage/dense_column.h"

namespace replayring {

namespace {

class DenseColumn final : public Column {
 public:
  explicit DenseColumn(const ColumnContext& context)
      : row_bytes_(RowBytes(context.field)),
        // An odd number of cache lines, or rings that advance in lockstep would all write to the same cache sets.
        env_stride_((DivideUp(SizeProduct(context.shape.rows, row_bytes_), kCacheLine) | 1) * kCacheLine) {
    context.arena.Reserve(bytes_, SizeProduct(context.shape.num_envs, env_stride_),
                          context.on_gpu ? Arena::Region::kDevice : Arena::Region::kHugePages);
  }

  ColumnView view() const override { return {bytes_.data(), env_stride_, row_bytes_}; }

  absl::StatusOr<std::unique_ptr<Room>> Reserve(std::span<const AppendPlan::Run> /*runs*/,
                                                const std::byte* /*rows*/) override {
    return nullptr;
  }

 private:
  const int64_t row_bytes_;
  const int64_t env_stride_;
  std::span<std::byte> bytes_;
};

}  // namespace

std::unique_ptr<Column> MakeDenseColumn(const ColumnContext& context) { return std::make_unique<DenseColumn>(context); }

}  // namespace replayring
