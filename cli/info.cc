// `replayring info` describes the tables of a server.
#include "cli/commands.h"
#include "cli/info_json.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/describe.h"
#include "core/request/schema.h"
#include "replayring/client.h"

namespace replayring {
namespace {

void PrintTable(const TableInfo& info) {
  const Table& table = info.table;
  const int64_t room = table.num_envs * table.capacity;
  fmt::print("{} on {}: {} of {}, {} when full\n", Label(table), table.device, Count(table.num_envs, "ring"),
             Count(table.capacity, "step"), FormatBytes(SizeProduct(room, RowBytes(table))));
  fmt::print("  stored    {} ({}% full{})\n", Count(info.steps, "step"), info.steps * 100 / room,
             info.steps < table.min_steps ? fmt::format("; sampling starts at {}", table.min_steps) : "");
  fmt::print("  appended  {}\n", Count(info.appended, "step"));
  fmt::print("  sampled   {}\n", Count(info.sampled, "slice"));
  fmt::print("  writers   {}\n", info.writers);
  if (info.dropped > 0) fmt::print("  dropped   {}\n", Count(info.dropped, "slice"));
  if (info.stale_updates > 0) fmt::print("  stale     {}\n", Count(info.stale_updates, "update"));
  for (const Sampler& sampler : table.samplers)
    fmt::print("  sampler   {} {}\n", Quote(sampler.name), Describe(sampler));
  if (table.limiter) fmt::print("  limiter   {}\n", Describe(*table.limiter));
  for (const Field& field : table.fields) {
    fmt::print("  field     {} {}\n", Quote(field.name), FormatType(field.dtype, field.shape));
  }
}

}  // namespace

absl::Status PrintInfo(const RemoteFlags& flags, bool json) {
  RR_ASSIGN_OR_RETURN(const Client client, Connect(flags.address, flags.ToOptions()));
  RR_ASSIGN_OR_RETURN(const std::vector<std::string> names, client.Tables());
  std::vector<TableInfo> tables;
  for (const std::string& name : names) {
    absl::StatusOr<TableInfo> info = client.Info(name);
    if (absl::IsNotFound(info.status())) continue;  // The table was deleted after it was listed.
    RR_ASSIGN_OR_RETURN(tables.emplace_back(), std::move(info));
  }
  if (json) {
    fmt::print("{}\n", InfoAsJson(flags.address, tables));
    return absl::OkStatus();
  }
  fmt::print("{} has {}\n", flags.address, Count(std::ssize(tables), "table"));
  for (const TableInfo& info : tables) {
    fmt::print("\n");
    PrintTable(info);
  }
  return absl::OkStatus();
}

}  // namespace replayring
