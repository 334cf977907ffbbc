#include "cli/info_json.h"

#include <nlohmann/json.hpp>

#include "core/request/choices.h"

namespace replayring {
namespace {

using Json = nlohmann::ordered_json;

Json ToJson(const Queue& queue) {
  return {{"type", "queue"},          {"length", queue.length},
          {"period", queue.period},   {"boundary", WordFor(queue.boundary)},
          {"history", queue.history}, {"on_full", WordFor(queue.on_full)}};
}

Json ToJson(const Prioritized& sampler) {
  Json json = {{"type", "prioritized"}};
  if (sampler.n_step) {
    json["n_step"] = *sampler.n_step;
  } else {
    json.update({{"length", sampler.length.value_or(1)}, {"boundary", WordFor(sampler.boundary)}});
  }
  json.update({{"period", sampler.period}, {"history", sampler.history}, {"alpha", sampler.alpha}});
  return json;
}

Json ToJson(const SamplesPerInsert& limiter) {
  return {{"ratio", limiter.ratio}, {"unit", WordFor(limiter.unit)}, {"tolerance", limiter.tolerance}};
}

Json ToJson(const TableInfo& info) {
  const Table& table = info.table;
  Json fields = Json::object();
  for (const Field& field : table.fields) {
    fields[field.name] = {{"dtype", DTypeName(field.dtype)},
                          {"shape", std::vector(field.shape.begin(), field.shape.end())}};
  }
  Json samplers = Json::object();
  for (const Sampler& sampler : table.samplers) {
    samplers[sampler.name] = std::visit([](const auto& kind) { return ToJson(kind); }, sampler.kind);
  }
  return {{"name", table.name},           {"num_envs", table.num_envs},
          {"capacity", table.capacity},   {"device", table.device},
          {"min_steps", table.min_steps}, {"fields", fields},
          {"samplers", samplers},         {"limiter", table.limiter ? ToJson(*table.limiter) : Json()},
          {"steps", info.steps},          {"appended", info.appended},
          {"sampled", info.sampled},      {"writers", info.writers},
          {"dropped", info.dropped},      {"stale_updates", info.stale_updates}};
}

}  // namespace

std::string InfoAsJson(const std::string& address, std::span<const TableInfo> tables) {
  Json json = {{"address", address}, {"tables", Json::array()}};
  for (const TableInfo& info : tables) json["tables"].push_back(ToJson(info));
  return json.dump(/*indent=*/2, ' ', /*ensure_ascii=*/true);
}

}  // namespace replayring
