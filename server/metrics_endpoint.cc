#include "server/metrics_endpoint.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <prometheus/text_serializer.h>
#include <sys/eventfd.h>

#include <csignal>
#include <thread>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "core/status.h"
#include "core/system_memory.h"
#include "core/text.h"
#include "server/listener.h"
#include "server/local_user.h"
#include "server/metrics.h"

namespace replayring {
namespace {

struct HttpAnswer {
  int code;
  std::string body;
};

constexpr int kUnauthorized = 401;
constexpr int kForbidden = 403;

std::string PasswordOf(evhttp_request* request) {
  constexpr absl::string_view kScheme = "Basic ";
  const char* const header = evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
  std::string credentials;
  if (header == nullptr || !absl::StartsWithIgnoreCase(header, kScheme) ||
      !absl::Base64Unescape(header + kScheme.size(), &credentials)) {
    return "";
  }
  return credentials.substr(credentials.find(':') + 1);
}

HttpAnswer AnswerScrape(const Service& service, evhttp_request* request) {
  const int socket = bufferevent_getfd(evhttp_connection_get_bufferevent(evhttp_request_get_connection(request)));
  if (const absl::Status user = service.own_user_only ? CheckOwnUser(socket) : absl::OkStatus(); !user.ok()) {
    return {absl::IsPermissionDenied(user) ? kForbidden : HTTP_SERVUNAVAIL, Message(user) + "\n"};
  }
  if (!service.database->keyring().RightsOf(PasswordOf(request)).Check(Action::kLook).ok()) {
    return {kUnauthorized, "give one of the server's tokens as the password\n"};
  }
  const absl::StatusOr<ServerStats> stats = service.database->Stats();
  if (!stats.ok()) return {HTTP_SERVUNAVAIL, Message(stats.status()) + "\n"};
  return {HTTP_OK,
          prometheus::TextSerializer().Serialize(ToMetrics(*stats, service.admission->open(), ResidentMemory()))};
}

class HttpEndpoint final : public MetricsEndpoint {
 public:
  HttpEndpoint(Service service, std::unique_ptr<Listener> listener, const std::string& host)
      : service_(std::move(service)), listener_(std::move(listener)), address_{host, listener_->port()} {}
  HttpEndpoint(const HttpEndpoint&) = delete;
  HttpEndpoint& operator=(const HttpEndpoint&) = delete;
  ~HttpEndpoint() override {
    if (!thread_.joinable()) return;
    eventfd_write(stop_.get(), 1);
    thread_.join();
  }

  // Returns whether it had the descriptors and the memory.
  bool Serve() {
    constexpr int kTimeoutSeconds = 5;
    constexpr int kMostHeaderBytes = 16 << 10;
    if (loop_ == nullptr || !stop_.valid()) return false;
    http_.reset(evhttp_new(loop_.get()));
    if (http_ == nullptr || evhttp_set_cb(http_.get(), "/metrics", OnScrape, this) != 0) return false;
    evhttp_set_timeout(http_.get(), kTimeoutSeconds);
    evhttp_set_max_headers_size(http_.get(), kMostHeaderBytes);
    evhttp_set_max_body_size(http_.get(), 0);
    for (const FileDescriptor& socket : listener_->sockets()) {
      evconnlistener* const accepting =
          evconnlistener_new(loop_.get(), nullptr, nullptr, LEV_OPT_CLOSE_ON_EXEC, /*backlog=*/0, socket.get());
      if (accepting == nullptr || evhttp_bind_listener(http_.get(), accepting) == nullptr) return false;
      // Without descriptors, the loop would otherwise spin until there are some again.
      evconnlistener_set_error_cb(accepting, [](evconnlistener*, void*) { std::this_thread::sleep_for(Wait::kTick); });
    }
    const auto stop = [](int /*fd*/, int16_t /*events*/, void* loop) {
      event_base_loopbreak(static_cast<event_base*>(loop));
    };
    if (event_base_once(loop_.get(), stop_.get(), EV_READ, stop, loop_.get(), nullptr) != 0) return false;
    thread_ = std::thread([this] {
      sigset_t broken_pipe;  // A scraper that hangs up must not end the process.
      sigemptyset(&broken_pipe);
      sigaddset(&broken_pipe, SIGPIPE);
      pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
      event_base_dispatch(loop_.get());
    });
    return true;
  }

  const HostPort& address() const override { return address_; }

 private:
  static void OnScrape(evhttp_request* request, void* self) try {
    const HttpAnswer answer = AnswerScrape(static_cast<HttpEndpoint*>(self)->service_, request);
    evkeyvalq* const headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    if (answer.code == kUnauthorized) evhttp_add_header(headers, "WWW-Authenticate", R"(Basic realm="replayring")");
    evbuffer_add(evhttp_request_get_output_buffer(request), answer.body.data(), answer.body.size());
    evhttp_send_reply(request, answer.code, nullptr, nullptr);
  } catch (const std::bad_alloc&) {
    evhttp_send_error(request, HTTP_SERVUNAVAIL, nullptr);
  }

  const Service service_;
  const std::unique_ptr<Listener> listener_;
  const HostPort address_;
  const FileDescriptor stop_{eventfd(0, EFD_CLOEXEC)};
  const std::unique_ptr<event_base, decltype(&event_base_free)> loop_{event_base_new(), event_base_free};
  std::unique_ptr<evhttp, decltype(&evhttp_free)> http_{nullptr, evhttp_free};
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(const Service& service,
                                                                        const HostPort& address) {
  RR_ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener, Within("cannot serve metrics", Listener::Open(address)));
  auto endpoint = std::make_unique<HttpEndpoint>(service, std::move(listener), address.host);
  if (!endpoint->Serve()) return ResourceExhausted("cannot serve metrics: {}", LastError());
  return endpoint;
}

}  // namespace replayring
