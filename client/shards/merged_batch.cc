#include "client/shards/merged_batch.h"

#include <algorithm>
#include <cstring>

#include "core/base/status.h"
#include "core/base/text.h"
#include "wire/codec.h"

namespace replayring {
namespace {

template <typename Data, typename Visit>
void ForEachArray(Data& batch, Visit visit) {
  const size_t axis = batch.time_major ? 1 : 0;  // That runs over the slices.
  for (const auto& [name, array] : batch.fields) visit(name, array, axis);
  for (const auto& [name, array] : batch.next) visit(name, array, 0);
  visit("flags", batch.flags, axis);
  for (const Array* array : {&batch.envs, &batch.starts, &batch.probabilities, &batch.rows, &batch.discounts}) {
    visit("metadata", *array, 0);
  }
}

// One array of a payload, as [rows, slices, bytes], and the batch's array that it goes into.
struct Route {
  int64_t begin;
  int64_t end;
  int64_t piece;  // Bytes that stay together.
  std::byte* to;
  int64_t to_row_bytes;
};

// Takes a payload in fragments of any size.
class Scatterer {
 public:
  Scatterer(std::vector<Route> routes, std::span<const int64_t> places) : routes_(std::move(routes)), places_(places) {
    std::ranges::sort(routes_, {}, &Route::begin);
  }

  void Take(std::span<const std::byte> bytes) {
    const int64_t end = position_ + std::ssize(bytes);
    for (; next_ < routes_.size() && routes_[next_].begin < end; ++next_) {
      const Route& route = routes_[next_];
      const int64_t from = std::max(position_, route.begin);
      Copy(route, from - route.begin, bytes.data() + (from - position_), std::min(end, route.end) - from);
      if (route.end > end) break;
    }
    position_ = end;
  }

 private:
  void Copy(const Route& route, int64_t offset, const std::byte* from, int64_t left) const {
    const int64_t slices = std::ssize(places_);
    int64_t slice = offset / route.piece % slices;
    std::byte* row = route.to + offset / route.piece / slices * route.to_row_bytes;
    for (int64_t skip = offset % route.piece; left > 0; skip = 0) {
      const int64_t count = std::min(left, route.piece - skip);
      std::memcpy(row + places_[slice] * route.piece + skip, from, count);
      from += count;
      left -= count;
      if (++slice < slices) continue;
      slice = 0;
      row += route.to_row_bytes;
    }
  }

  std::vector<Route> routes_;
  std::span<const int64_t> places_;
  size_t next_ = 0;
  int64_t position_ = 0;
};

using VisitPair = absl::FunctionRef<void(const Array& from, const Array& to, size_t axis)>;

// Visits each array of `part` together with the one of `whole` that it goes into.
absl::Status ForEachPair(const BatchData& part, const BatchData& whole, VisitPair visit) {
  std::vector<std::pair<std::string, const Array*>> targets;
  ForEachArray(whole, [&](const std::string& name, const Array& array, size_t) { targets.emplace_back(name, &array); });
  if (part.length != whole.length || part.fields.size() != whole.fields.size() ||
      part.next.size() != whole.next.size() || (part.rows.size() > 0) != (whole.rows.size() > 0)) {
    return FailedPrecondition("its table has other fields or samplers than another shard's");
  }
  absl::Status status;
  size_t index = 0;
  ForEachArray(part, [&](const std::string& name, const Array& from, size_t axis) {
    // Shards may declare their fields in different orders.
    const size_t fields = whole.fields.size();
    const Array* to = index < fields                       ? whole.fields.Find(name)
                      : index < fields + whole.next.size() ? whole.next.Find(name)
                                                           : targets[index].second;
    ++index;
    if (to != nullptr && to->size() == 0 && from.size() == 0) return;
    Shape expected = to != nullptr ? to->shape() : Shape();
    if (axis < expected.size()) expected[axis] = part.envs.size();
    if (to == nullptr || from.dtype() != to->dtype() || from.shape() != expected) {
      status.Update(FailedPrecondition("its table has another {} than another shard's", Quote(name)));
      return;
    }
    visit(from, *to, axis);
  });
  return status;
}

}  // namespace

absl::Status MergedBatch::Admit(const BatchData& part) {
  const MutexLock lock(mutex_);
  batch_.met_final_reward |= part.met_final_reward;
  if (allocated_) return absl::OkStatus();
  std::vector<ArrayType> types;
  bool whole = true;
  ForEachArray(part, [&](const std::string& /*name*/, const Array& array, size_t axis) {
    Shape shape = array.shape();
    whole &= axis < shape.size();
    if (whole && shape[axis] > 0) shape[axis] = size_;
    types.push_back({array.dtype(), std::move(shape)});
  });
  if (!whole) return DataLoss("the server sent an array without an axis of slices");
  types.push_back({DType::kUInt8, {size_, sizeof(SliceId)}});
  RR_ASSIGN_OR_RETURN(const std::vector<Array> arrays, AllocateArrays(types, pool_.allocator()));

  auto next = arrays.begin();
  for (const auto& [name, array] : part.fields) batch_.fields.Add(name, *next++);
  for (const auto& [name, array] : part.next) batch_.next.Add(name, *next++);
  for (Array* array : {&batch_.flags, &batch_.envs, &batch_.starts, &batch_.probabilities, &batch_.rows,
                       &batch_.discounts, &batch_.ids}) {
    *array = *next++;
  }
  batch_.length = part.length;
  batch_.time_major = part.time_major;
  allocated_ = true;
  return absl::OkStatus();
}

absl::Status MergedBatch::Receive(const Part& part, const v1::StreamSampleResponse& response, Payload first,
                                  MessageStream& rest) {
  // The arrays of the answer are decoded as if the payload were in one piece, which gives their offsets. That memory is
  // never touched, so it costs no pages.
  const int64_t size = response.payload_size();
  if (size < 0 || size >= kHugeSize) return DataLoss("the server sent a payload_size of {}", size);
  RR_ASSIGN_OR_RETURN(const Buffer layout, pool_.Acquire(size));
  Query asked = query_;
  asked.expected.clear();
  asked.slices = DrawRequest{.batch_size = std::ssize(part.places)};
  RR_ASSIGN_OR_RETURN(const BatchData answer, DecodeBatch(response.batch(), {layout, size}, asked));
  RR_RETURN_IF_ERROR(Admit(answer));
  std::vector<Route> routes;
  RR_RETURN_IF_ERROR(ForEachPair(answer, batch_, [&](const Array& from, const Array& to, size_t axis) {
    const int64_t begin = from.bytes() - layout.get();
    routes.push_back({begin, begin + from.size_bytes(), to.strides()[axis], to.bytes(), to.strides()[0]});
  }));

  Scatterer scatterer(std::move(routes), part.places);
  RR_RETURN_IF_ERROR(ReadParts(rest, std::move(first), size, [&](const Payload& payload) {
    for (const Payload::Piece& piece : payload.pieces()) scatterer.Take(piece.bytes);
  }));
  Identify(part, answer.table_id);
  return absl::OkStatus();
}

absl::Status MergedBatch::Copy(const BatchData& from, int64_t place) {
  const auto copy = [&](const Array& source, const Array& target, size_t axis) {
    const int64_t slice_bytes = target.strides()[axis];
    for (int64_t row = 0; row < (axis == 0 ? 1 : source.shape()[0]); ++row) {
      std::memcpy(target.bytes() + row * target.strides()[0] + place * slice_bytes,
                  source.bytes() + row * source.strides()[0], from.envs.size() * slice_bytes);
    }
  };
  RR_RETURN_IF_ERROR(Admit(from));
  copy(from.ids, batch_.ids, 0);
  return ForEachPair(from, batch_, copy);
}

void MergedBatch::Identify(const Part& part, uint64_t table_id) {
  auto* const ids = reinterpret_cast<SliceId*>(batch_.ids.bytes());
  auto* const envs = batch_.envs.data<int64_t>();
  const int32_t* const rows = batch_.rows.size() > 0 ? batch_.rows.data<int32_t>() : nullptr;
  const auto shard = static_cast<int64_t>(part.shard);
  for (const int64_t i : part.places) {
    ids[i] = {table_id, envs[i], batch_.starts.data<int64_t>()[i], rows != nullptr ? rows[i] : batch_.length,
              batch_.length};
    envs[i] += shard * envs_per_shard_;
  }
}

}  // namespace replayring
