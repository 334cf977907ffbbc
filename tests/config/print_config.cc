// usage: print_config FILE...
//
// Reads each file as `replayring serve --config` would, without starting a server. Prints one line of JSON for each:
// either all of its settings, or {"error": MESSAGE}.
#include <iostream>
#include <nlohmann/json.hpp>
#include <span>

#include "core/base/status.h"
#include "core/request/choices.h"
#include "server/config/config.h"

namespace replayring {
namespace {

using Json = nlohmann::json;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json ToJson(const Prioritized& sampler) {
  return {{"type", "prioritized"},
          {"length", OrNull(sampler.length)},
          {"n_step", OrNull(sampler.n_step)},
          {"boundary", WordFor(sampler.boundary)},
          {"period", sampler.period},
          {"history", sampler.history},
          {"alpha", sampler.alpha}};
}

Json ToJson(const Queue& sampler) {
  return {{"type", "queue"},
          {"length", sampler.length},
          {"period", sampler.period},
          {"boundary", WordFor(sampler.boundary)},
          {"history", sampler.history},
          {"on_full", sampler.on_full == OnFull::kDrop ? "drop" : "block"}};
}

Json ToJson(const SamplesPerInsert& limiter) {
  return {{"ratio", limiter.ratio}, {"unit", WordFor(limiter.unit)}, {"tolerance", limiter.tolerance}};
}

// Fields and samplers are lists, so that a test also sees their order.
Json ToJson(const Table& table) {
  Json fields = Json::array();
  for (const Field& field : table.fields) {
    fields.push_back(Json::array({field.name, DTypeName(field.dtype), field.shape}));
  }
  Json samplers = Json::array();
  for (const Sampler& sampler : table.samplers) {
    samplers.push_back(Json::array({sampler.name, std::visit([](auto& kind) { return ToJson(kind); }, sampler.kind)}));
  }
  return {{"name", table.name},         {"fields", fields},
          {"num_envs", table.num_envs}, {"capacity", table.capacity},
          {"device", table.device},     {"min_steps", table.min_steps},
          {"samplers", samplers},       {"limiter", table.limiter ? ToJson(*table.limiter) : Json()}};
}

Json ToJson(const ServerConfig& config) {
  Json tables = Json::array();
  for (const Table& table : config.tables) tables.push_back(ToJson(table));
  const ServerOptions& options = config.options;
  return {{"listen", options.address},
          {"metrics_listen", OrNull(options.metrics_address)},
          {"allow_unauthenticated", options.allow_unauthenticated},
          {"shm_socket", OrNull(options.shm_socket)},
          {"shm_access", options.shm_access},
          {"memory_limit", OrNull(options.memory_limit)},
          {"threads", OrNull(options.threads)},
          {"lease_timeout", options.lease_timeout},
          {"checkpoint_dir", OrNull(options.checkpoint_dir)},
          {"checkpoint_interval", options.checkpoint_interval},
          {"checkpoint_keep", options.checkpoint_keep},
          {"restore", OrNull(options.restore)},
          {"token_file", OrNull(options.token_file)},
          {"tls_cert", OrNull(options.tls_cert)},
          {"tls_key", OrNull(options.tls_key)},
          {"tls_client_ca", OrNull(options.tls_client_ca)},
          {"max_connections", options.max_connections},
          {"transit_limit", OrNull(options.transit_limit)},
          {"tables", tables}};
}

void PrintConfig(const char* path) {
  const absl::StatusOr<ServerConfig> config = LoadConfig(path);
  // Each line is flushed, so that after a crash the output shows which file caused it.
  std::cout << (config.ok() ? ToJson(*config) : Json{{"error", Message(config.status())}}) << '\n' << std::flush;
}

}  // namespace
}  // namespace replayring

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): an exception should fail the test.
  for (const char* const path : std::span(argv + 1, argv + argc)) replayring::PrintConfig(path);
}
