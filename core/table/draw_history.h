#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base/mutex.h"
#include "core/table/demand.h"

namespace replayring {

// Who has lately been drawing what from a table, and who has found too little. The limiter steps aside only if nobody
// would otherwise draw, and this is how FlowControl can tell. Not thread-safe.
//
// A reader is one kind of request from one client, such as a learner's uniform draws or its polls of a queue.
class DrawHistory {
 public:
  void NoteServed(const Demand& demand);
  // A poll that finds nothing begins and ends its wait at once.
  void BeginWait(const Demand& demand);
  void EndWait(const Demand& demand);  // It doesn't allocate.
  // Forgets the requests that have given up.
  void Reset();

  // Whether some reader needs more steps, while no other is drawing, whose draws would let those in anyway.
  bool OnlyStarving(absl::FunctionRef<bool(const Demand&)> is_short) const;
  // Whether another client than this one is drawing from the sampler.
  bool OthersDrawFrom(size_t sampler, uint64_t client_id) const;

 private:
  struct Reader {
    Demand demand;
    std::optional<Clock::time_point> served = {};
    Clock::duration pause = {};  // The longest between its recent draws.
    Clock::time_point paused_at = {};
    std::optional<Clock::time_point> unserved_since = {};
    Clock::time_point gave_up = {};
    int64_t waiting = 0;

    // Whether it is likely to draw again soon.
    bool IsActive(Clock::time_point now) const;
    bool WantsMore(Clock::time_point now) const;
  };

  Reader& Find(const Demand& demand, Clock::time_point now);

  std::vector<Reader> readers_;
};

}  // namespace replayring
