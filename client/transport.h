// The one interface behind which a client reaches its server.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/step_input.h"
#include "core/base/wait.h"
#include "core/batch/batch_data.h"
#include "core/request/query.h"
#include "core/request/update.h"
#include "core/request/weights.h"
#include "core/table/leases.h"
#include "replayring/table.h"

namespace replayring {

// Takes one writer's steps to its table. Thread-safe.
class StepSink {
 public:
  virtual ~StepSink() = default;

  virtual const Table& table() const = 0;
  virtual const std::vector<int64_t>& envs() const = 0;
  // How many environments the shards before its own have. envs() counts them in, and Append() takes ids without.
  virtual int64_t envs_before() const { return 0; }
  // The GPU on which it takes fields as they are.
  virtual std::optional<int> gpu() const { return std::nullopt; }

  // Is done with the caller's arrays when it returns. After an error, none of the steps will be stored.
  virtual absl::Status Append(const StepInput& input, Wait& wait) = 0;
  virtual absl::Status Flush(Wait& wait) = 0;
  // Waits until the server has all steps so far, or holds them back, or the writer has failed. Unlike Flush, it never
  // waits for a learner, and leaves the writer's own errors for its next call.
  virtual absl::Status SendBuffered(Wait& /*wait*/) { return absl::OkStatus(); }
  // Waits until the server has taken some more of the buffered steps. False if there are none, or it has not.
  virtual bool AwaitProgress(Wait& /*wait*/) { return false; }
  // Flushes, and releases the lease whatever comes of that. It is called again only if it has thrown. The other
  // calls then fail.
  virtual absl::Status Close(Wait& wait) = 0;
};

inline absl::Status WriterClosed() { return absl::FailedPreconditionError("the writer is closed"); }

// Thread-safe. Names and queries have passed the checks that need no table.
class Transport {
 public:
  virtual ~Transport() = default;

  // A string literal.
  virtual std::string_view name() const = 0;
  virtual std::vector<std::string> addresses() const { return {}; }
  // How many of a stream's batches are worth drawing at once.
  virtual int64_t overlapping_draws() const { return 1; }

  virtual absl::Status CreateTable(const Table& table, Wait& wait) = 0;
  virtual absl::Status DeleteTable(std::string_view table, Wait& wait) = 0;
  virtual absl::Status Clear(std::string_view table, Wait& wait) = 0;
  virtual absl::StatusOr<std::vector<std::string>> Tables(Wait& wait) = 0;
  virtual absl::StatusOr<TableInfo> Info(std::string_view table, Wait& wait) = 0;

  virtual absl::StatusOr<std::unique_ptr<StepSink>> OpenWriter(std::string_view table, LeaseRequest request,
                                                               Wait& wait) = 0;

  // May fill any of the arrays in `out`, which it shows by returning that very memory for the field. The caller
  // confirms the batch's delivery, if it has one.
  virtual absl::StatusOr<BatchData> Sample(const Query& query, const Arrays& out, Wait& wait) = 0;

  // Waits until the server has acted on the deliveries that have been confirmed or put back. It makes one attempt,
  // which a silent server can hold up for a second. The transport keeps trying by itself, so a failure needs no report.
  virtual void SettleDeliveries() {}

  // Applied exactly once, unless it fails. Its sender is the transport's to fill in.
  virtual absl::Status Update(const SliceUpdate& update, Wait& wait) = 0;

  virtual absl::StatusOr<int64_t> Publish(std::string_view name, const Arrays& arrays, Wait& wait) = 0;
  // The arrays are the caller's own.
  virtual absl::StatusOr<WeightSet> Fetch(std::string_view name, int64_t newer_than, Wait& wait) = 0;

  // An empty name asks for a numbered checkpoint.
  virtual absl::StatusOr<std::string> Checkpoint(const std::string& name, Wait& wait) = 0;
};

}  // namespace replayring
