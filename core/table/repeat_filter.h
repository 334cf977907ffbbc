#pragma once

#include <cstdint>
#include <unordered_map>
#include <utility>

namespace replayring {

// Remembers how far each sender of updates has come, so that one sent again is not applied again. Not thread-safe.
class RepeatFilter {
 public:
  // Records the update, and says whether it is new. One without a sender always is.
  bool Admit(uint64_t sender_id, uint64_t sequence) {
    if (sender_id == 0) return true;
    if (recent_.size() >= kSenders && !recent_.contains(sender_id)) earlier_ = std::exchange(recent_, {});
    const auto [entry, added] = recent_.try_emplace(sender_id, 0);
    if (added && earlier_.contains(sender_id)) entry->second = earlier_[sender_id];
    if (sequence <= entry->second) return false;
    entry->second = sequence;
    return true;
  }

  // Takes back the last Admit() of a sender, whose update has failed. It doesn't allocate.
  void Forget(uint64_t sender_id, uint64_t sequence) {
    for (auto* senders : {&recent_, &earlier_}) {
      const auto found = senders->find(sender_id);
      if (found != senders->end() && found->second == sequence) --found->second;
    }
  }

 private:
  // A sender is forgotten only after this many others have been heard from.
  static constexpr size_t kSenders = 65'536;

  std::unordered_map<uint64_t, uint64_t> recent_;
  std::unordered_map<uint64_t, uint64_t> earlier_;
};

}  // namespace replayring
