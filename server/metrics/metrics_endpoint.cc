#include "server/metrics/metrics_endpoint.h"

#include <prometheus/text_serializer.h>

#include <atomic>
#include <future>
#include <list>

#include "core/base/status.h"
#include "core/os/system_memory.h"
#include "server/acceptor.h"
#include "server/local_user.h"
#include "server/metrics/http.h"
#include "server/metrics/metrics.h"

namespace replayring {
namespace {

HttpAnswer AnswerScrape(const Service& service, const FileDescriptor& socket, const HttpRequest& request) {
  const auto unavailable = [](const absl::Status& why) {
    return HttpAnswer{"503 Service Unavailable", Message(why) + "\n"};
  };
  if (const absl::Status user = service.own_user_only ? CheckOwnUser(socket.get()) : absl::OkStatus(); !user.ok()) {
    return absl::IsPermissionDenied(user) ? HttpAnswer{"403 Forbidden", Message(user) + "\n"} : unavailable(user);
  }
  if (request.path != "/metrics") return {"404 Not Found", "the metrics are at /metrics\n"};
  if (!service.database->keyring().RightsOf(request.password).Check(Action::kLook).ok()) {
    return {"401 Unauthorized", "give one of the server's tokens as the password\n"};
  }
  const absl::StatusOr<ServerStats> stats = service.database->Stats();
  if (!stats.ok()) return unavailable(stats.status());
  return {"200 OK",
          prometheus::TextSerializer().Serialize(ToMetrics(*stats, service.admission->open(), ResidentMemory()))};
}

// Answers each scrape on a thread of its own.
class HttpEndpoint final : public MetricsEndpoint {
 public:
  HttpEndpoint(Service service, std::unique_ptr<Listener> listener, const std::string& host)
      : service_(std::move(service)),
        address_{host, listener->port()},
        acceptor_(std::move(listener), [this](int /*listener*/, int connection) { return Serve(connection); }) {}
  HttpEndpoint(const HttpEndpoint&) = delete;
  HttpEndpoint& operator=(const HttpEndpoint&) = delete;
  ~HttpEndpoint() override { stopping_ = true; }

  const HostPort& address() const override { return address_; }

 private:
  absl::Status Serve(int connection) {
    constexpr size_t kMostScrapes = 16;
    constexpr double kSecondsForEach = 10;
    scrapes_.remove_if(
        [](const auto& scrape) { return scrape.wait_for(Clock::duration::zero()) == std::future_status::ready; });
    if (scrapes_.size() == kMostScrapes) scrapes_.pop_front();  // This waits for the oldest.
    // The list's node is allocated first, because the connection is the thread's from the moment that it starts.
    std::list<std::future<void>> added(1);
    added.front() = std::async(std::launch::async, [this, connection] {
      const FileDescriptor socket(connection);
      Wait wait(kSecondsForEach,
                {.cancelled = [this] { return stopping_ ? absl::CancelledError() : absl::OkStatus(); }});
      AnswerHttpRequest(socket, wait,
                        [&](const HttpRequest& request) { return AnswerScrape(service_, socket, request); });
    });
    scrapes_.splice(scrapes_.end(), added);
    return absl::OkStatus();
  }

  const Service service_;
  const HostPort address_;
  std::atomic<bool> stopping_ = false;
  std::list<std::future<void>> scrapes_;  // The acceptor's, until that has stopped.
  Acceptor acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(const Service& service,
                                                                        const HostPort& address) {
  RR_ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener, Within("cannot serve metrics", Listener::Open(address)));
  return std::make_unique<HttpEndpoint>(service, std::move(listener), address.host);
}

}  // namespace replayring
