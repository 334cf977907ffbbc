// Blocking calls to one server, with gRPC's headers kept out of sight.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/base/wait.h"
#include "replayring/client.h"
#include "wire/message_stream.h"

namespace replayring {

// The client's end of one call. Destroying it cancels the call.
//
// Each operation waits as long as the bound Wait allows, and a little longer for a server that is still answering.
// After any error the call is over. Unavailable means that the server was lost, or is stopping.
class OutgoingCall : public MessageStream {
 public:
  // The wait for the operations that follow. A call that is kept for reuse is bound anew each time.
  virtual void Bind(Wait& wait) = 0;
  // Sends a message, and says that it is the last.
  virtual absl::Status WriteLast(const Header& header) = 0;
  // Sends a message to which the server gives no answer.
  virtual absl::Status WriteOneWay(const Header& header) = 0;
  // Records what the server says that it is waiting for.
  virtual void NoteWaiting(const std::string& reason) = 0;
  // Reads to the end, and returns the server's status.
  virtual absl::Status Finish() = 0;
};

// Thread-safe. It connects, and connects again, whenever a call needs it to.
class Channel {
 public:
  static absl::StatusOr<std::shared_ptr<Channel>> Open(std::string_view address, const ClientOptions& options);

  virtual ~Channel() = default;
  virtual const std::string& address() const = 0;
  // Or empty.
  virtual const std::string& token() const = 0;
  virtual bool tls() const = 0;

  // `method` is one of ReplayService's, or a whole path that starts with "/".
  virtual absl::StatusOr<std::unique_ptr<OutgoingCall>> Start(std::string_view method, Wait& wait) = 0;
  // After a call has waited in vain: whether the connection is alive, and only slow.
  virtual bool IsBusy() = 0;

  // One attempt at a call of one request and one response.
  absl::Status Unary(std::string_view method, const Header& request, Header& response, Wait& wait);
  // Repeats `attempt` while it is Unavailable, for as long as `wait` rides out a lost server.
  absl::Status Persist(Wait& wait, absl::FunctionRef<absl::Status()> attempt) const;
  // What to tell a caller about an attempt that was Unavailable.
  Obstacle Lost(const absl::Status& status) const;
  // After such an attempt, an error if the TLS settings are to blame. Once the server has answered they never are: it
  // may be in the middle of changing its certificate.
  absl::Status CheckSettings(const absl::Status& status) const;

 protected:
  virtual std::string_view ExplainMismatch(std::string_view failure) const = 0;

 private:
  std::atomic<bool> answered_ = false;  // Ever.
};

// A status that the server at `address` sent, or that gRPC made up for it, as a caller is to see it.
absl::Status ServerError(int code, const std::string& message, const std::string& address);

// Why a request has no answer yet. `waiting` is the server's last notice, if it sent one.
Obstacle Unanswered(const std::string& address, const std::string& waiting, bool server_lost);

// One tick of a wait for the server, which was last heard or asked at `since`. An error ends the request.
absl::Status TickUnanswered(Wait& wait, Clock::time_point since, const Obstacle& obstacle);

}  // namespace replayring
