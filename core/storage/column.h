// The seam for a new way to store a field. CONTRIBUTING.md has an example.
#pragma once

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "core/device/plan.h"
#include "core/memory/arena.h"
#include "core/storage/ring_shape.h"

namespace replayring {

// One field of all of a table's rings. It stores rows by position, and knows nothing of steps or episodes.
//
// No lock is held during its calls. Rows that are being written are never read or written by another thread, but any
// other rows may be.
class Column {
 public:
  // Room for the rows of one append. Destroying it without a Write() gives the room back.
  class Room {
   public:
    virtual ~Room() = default;
    // Puts the rows in their positions, and releases those that were there.
    virtual void Write() noexcept = 0;
  };

  virtual ~Column() = default;

  // How the kernels read the rows. It never changes once the arena is mapped.
  virtual ColumnView view() const = 0;

  // Does all that can fail in storing the runs, and changes no stored row. Both arguments outlive the result. `rows` is
  // the append's contiguous input. A dense column returns null, and the kernels write all such columns in one pass.
  virtual absl::StatusOr<std::unique_ptr<Room>> Reserve(std::span<const AppendPlan::Run> runs,
                                                        const std::byte* rows) = 0;
};

// What a column is made from. The references outlive it.
struct ColumnContext {
  const Field& field;
  RingShape shape;
  bool on_gpu;  // Only a dense column can be.
  Arena& arena;
};

// Returns null for a field that is not of its kind.
using ColumnFactory = std::unique_ptr<Column> (*)(const ColumnContext&);

}  // namespace replayring
