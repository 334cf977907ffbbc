#include "client/shards/timed_out_draws.h"

#include "wire/codec.h"

namespace replayring {
namespace {

// Two draws are of one kind if they differ at most in their size and their seed.
std::string KindOf(Query query) {
  const DrawRequest draw = std::get<DrawRequest>(query.slices);
  query.slices = DrawRequest{.sampler = draw.sampler};
  if (!draw.sampler.empty()) query.length.reset();  // The sampler decides the length.
  query.expected.clear();
  v1::Query message;
  EncodeQuery(query, message);
  return message.SerializeAsString();
}

}  // namespace

void TimedOutDraws::Add(const Query& query) {
  const MutexLock lock(mutex_);
  kinds_[query.table].insert(KindOf(query));
}

bool TimedOutDraws::Remove(const Query& query) {
  const MutexLock lock(mutex_);
  const auto table = kinds_.find(query.table);
  if (table == kinds_.end()) return false;
  const bool found = table->second.erase(KindOf(query)) > 0;
  if (table->second.empty()) kinds_.erase(table);
  return found;
}

void TimedOutDraws::Forget(std::string_view table) {
  const MutexLock lock(mutex_);
  if (const auto found = kinds_.find(table); found != kinds_.end()) kinds_.erase(found);
}

}  // namespace replayring
