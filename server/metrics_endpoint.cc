#include "server/metrics_endpoint.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>

#include <stdexcept>

#include "core/status.h"
#include "core/system_memory.h"
#include "server/metrics.h"

namespace replayring {
namespace {

class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(Service service) : service_(std::move(service)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    const absl::StatusOr<ServerStats> stats = service_.database->Stats();
    if (!stats.ok()) return {};  // The server is stopping.
    return ToMetrics(*stats, service_.admission->open(), ResidentMemory());
  }

 private:
  const Service service_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(const Service& service,
                                                                        const HostPort& address) try {
  return std::make_unique<MetricsEndpoint>(service, address);
} catch (const std::runtime_error&) {
  return FailedPrecondition(
      "cannot serve metrics on {}: the port is in use or privileged, or the host is not this machine",
      address.ToString());
}

MetricsEndpoint::MetricsEndpoint(const Service& service, const HostPort& address)
    : collector_(std::make_shared<Collector>(service)),
      // A client that says nothing keeps a thread until it times out.
      exposer_(std::make_unique<prometheus::Exposer>(std::vector<std::string>{
          "listening_ports", address.ToString(), "num_threads", "8", "request_timeout_ms", "5000"})),
      address_{address.host, exposer_->GetListeningPorts().at(0)} {
  if (!service.database->keyring().empty()) {
    exposer_->RegisterAuth(
        [database = service.database](const std::string& /*user*/, const std::string& password) {
          return database->keyring().RightsOf(password).Check(Action::kLook).ok();
        },
        "replayring");
  }
  exposer_->RegisterCollectable(collector_);
}

MetricsEndpoint::~MetricsEndpoint() = default;

}  // namespace replayring
