#include "client/connection.h"

#include "core/base/log.h"
#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

absl::Status ClientClosed() { return FailedPrecondition("the client is closed"); }

}  // namespace

absl::StatusOr<Wait> MakeWait(const ClientOptions& options, Timeout timeout, const std::atomic<bool>* closed) {
  const double seconds = timeout.Or(options.timeout).seconds();
  RR_RETURN_IF_ERROR(CheckTimeout(seconds));
  return Wait(seconds, {.cancelled = [&options, closed] {
                if (options.interrupted && options.interrupted()) return absl::CancelledError("interrupted");
                return closed != nullptr && *closed ? ClientClosed() : absl::OkStatus();
              }});
}

absl::StatusOr<Client> Connection::MakeClient(std::shared_ptr<Transport> transport, const ClientOptions& options) {
  RR_RETURN_IF_ERROR(CheckTimeout(options.timeout.seconds()));
  return Client(MakeSharedUnlessForked<Connection>(std::move(transport), options));
}

std::string_view Connection::transport_name() const {
  const std::shared_ptr<Transport> transport = any_transport_.lock();
  return transport != nullptr ? transport->name() : first_transport_name_;
}

absl::StatusOr<Wait> Connection::NewWait(Timeout timeout) const {
  RR_RETURN_IF_ERROR(fork_guard_.Check());
  return MakeWait(options_, timeout, &closed_);
}

absl::StatusOr<Connection::Call> Connection::Begin(Timeout timeout) const {
  RR_ASSIGN_OR_RETURN(Wait wait, NewWait(timeout));
  const MutexLock lock(mutex_);
  if (transport_ == nullptr) return ClientClosed();
  return Call{transport_, std::move(wait)};
}

absl::Status Connection::Adopt(const std::shared_ptr<Dependent>& dependent) {
  const MutexLock lock(mutex_);
  if (transport_ == nullptr) return ClientClosed();
  if (dependents_.size() == dependents_.capacity()) {  // Only then, so that opening n writers doesn't cost n squared.
    std::erase_if(dependents_, [](const std::weak_ptr<Dependent>& other) { return other.expired(); });
    dependents_.reserve(2 * dependents_.size());
  }
  dependents_.push_back(dependent);
  return absl::OkStatus();
}

absl::Status Connection::SendBuffered(Wait& wait) const {
  std::vector<std::weak_ptr<Dependent>> dependents;
  {
    const MutexLock lock(mutex_);
    dependents = dependents_;
  }
  for (const std::weak_ptr<Dependent>& weak : dependents) {
    if (const auto dependent = weak.lock()) RR_RETURN_IF_ERROR(dependent->SendBuffered(wait));
  }
  return absl::OkStatus();
}

absl::StatusOr<Drawn> Connection::HandOver(const Query& query, Drawn::Source take) const {
  const auto take_and_warn = [&] {
    absl::StatusOr<BatchData> batch = take();
    if (batch.ok()) CatchOutOfMemory([&] { WarnOfMistakes(query, *batch); }).IgnoreError();
    return batch;
  };
  RR_ASSIGN_OR_RETURN(Drawn drawn, Drawn::From(take_and_warn));
  if (!options_.confirm_by_hand) drawn.Confirm();
  return drawn;
}

void Connection::SettleDeliveries() const {
  std::shared_ptr<Transport> transport;
  {
    const MutexLock lock(mutex_);
    transport = transport_;
  }
  if (transport != nullptr) transport->SettleDeliveries();
}

void Connection::WarnOfMistakes(const Query& query, const BatchData& batch) const {
  if (!batch.met_final_reward || !query.transitions) return;
  {
    const MutexLock lock(mutex_);
    if (!warned_of_.insert(query.table).second) return;
  }
  const std::string message = fmt::format(
      "table {}: a row with is_last has a value in {}, and no transition includes it, because such a row only holds an "
      "episode's final observation. If you append with is_last=done, each episode loses its last reward; use "
      "writer.step(step, terminated=..., truncated=..., final=...) instead",
      Quote(query.table), Quote(query.transitions->reward));
  options_.warn ? options_.warn(message) : LogWarning(message);
}

absl::Status Connection::Close(Timeout timeout) {
  if (fork_guard_.forked()) return absl::OkStatus();  // It is the parent's to close.
  RR_ASSIGN_OR_RETURN(Wait wait, NewWait(timeout));
  std::shared_ptr<Transport> transport;
  std::vector<std::weak_ptr<Dependent>> dependents;
  {
    const MutexLock lock(mutex_);
    if (transport_ == nullptr) return absl::OkStatus();
    transport.swap(transport_);
    dependents.swap(dependents_);
  }
  absl::Status status;
  for (const std::weak_ptr<Dependent>& weak : dependents) {
    const auto dependent = weak.lock();
    if (dependent == nullptr) continue;
    if (absl::IsCancelled(status)) wait = Wait(0);  // One Ctrl-C is enough for all of them.
    status.Update(CatchOutOfMemory([&] { return dependent->CloseWithClient(wait); }));
  }
  closed_ = true;
  transport->SettleDeliveries();
  return status;
}

}  // namespace replayring
