#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "client/connection.h"
#include "client/transport.h"
#include "replayring/writer.h"

namespace replayring {

class Writer::Impl final : public Dependent {
 public:
  Impl(std::shared_ptr<Connection> connection, std::unique_ptr<StepSink> sink);
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() override;

  const std::vector<int64_t>& envs() const { return sink_->envs(); }
  bool closed() const { return closed_; }
  std::vector<int64_t> episode_rows() const;

  absl::Status Write(const WriteCall& call, Timeout timeout);
  absl::Status Step(const Arrays& step, const StepOptions& options);
  absl::Status Flush(Timeout timeout);
  absl::Status Close(Timeout timeout);
  absl::Status CloseUnattended();
  absl::Status SendBuffered(Wait& wait) override { return sink_->SendBuffered(wait); }
  absl::Status CloseWithClient(Wait& wait) override;

 private:
  absl::Status CheckEnvs(const std::vector<int64_t>& listed) const;
  absl::StatusOr<Wait> BeginWrite(const std::vector<int64_t>& listed, Timeout timeout) const;
  absl::Status Send(StepInput& input, Wait& wait);
  void CountRows(const Steps& steps);

  const std::shared_ptr<Connection> connection_;
  const std::unique_ptr<StepSink> sink_;
  std::vector<int64_t> sorted_envs_;
  std::vector<std::atomic<int64_t>> episode_rows_;  // By id, from the lowest leased one on.
  std::atomic<bool> closed_ = false;
};

}  // namespace replayring
