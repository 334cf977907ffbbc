#include "server/config/config.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/os/files.h"
#include "server/config/table_config.h"
#include "server/config/yaml_keys.h"
#include "wire/address.h"

namespace replayring {
namespace {

absl::StatusOr<std::string> AsAddress(const YamlNode& scalar) {
  RR_RETURN_IF_ERROR(ParseHostPort(scalar.text).status());
  return AsText(scalar);
}

absl::StatusOr<std::string> AsShmAccess(const YamlNode& scalar) {
  const std::vector<std::string> words = {"user", "group", "all", "none"};
  const auto word = std::ranges::find(words, absl::AsciiStrToLower(scalar.text));
  if (word != words.end()) return *word;
  return InvalidArgument("must be one of {}, got {}", QuoteList(words), Quote(scalar.text));
}

}  // namespace

absl::StatusOr<ServerConfig> ParseConfig(const std::string& text) {
  RR_ASSIGN_OR_RETURN(const YamlEntry root, ParseYaml(text));
  if (root.value->type == YamlType::kNull) {
    return InvalidArgument(
        "line 1: the file has no settings, and may have been cut short; if none are wanted, write `tables: []`");
  }
  ServerConfig config;
  ServerOptions& options = config.options;
  RR_RETURN_IF_ERROR(
      ReadKeys({"the file", root.line, root.value},
               {{"listen", Into(options.address, AsAddress)},
                {"metrics_listen", Into(options.metrics_address, AsAddress)},
                {"allow_unauthenticated", Into(options.allow_unauthenticated, AsBool)},
                {"shm_socket", Into(options.shm_socket, AsText)},
                {"shm_access", Into(options.shm_access, AsShmAccess)},
                {"memory_limit", Into(options.memory_limit, kAsSize)},
                {"threads", Into(options.threads, Between(kAsInteger, 1, kMaxThreads))},
                {"lease_timeout", Into(options.lease_timeout, Between(kAsSeconds, kMinLeaseSeconds, kMaxLeaseSeconds))},
                {"checkpoint_dir", Into(options.checkpoint_dir, AsText)},
                {"checkpoint_interval", Into(options.checkpoint_interval, Between(kAsSeconds, 0))},
                {"checkpoint_keep", Into(options.checkpoint_keep, Between(kAsInteger, 1))},
                {"restore", Into(options.restore, AsText)},
                {"token_file", Into(options.token_file, AsText)},
                {"tls_cert", Into(options.tls_cert, AsText)},
                {"tls_key", Into(options.tls_key, AsText)},
                {"tls_client_ca", Into(options.tls_client_ca, AsText)},
                {"max_connections", Into(options.max_connections, Between(kAsInteger, 1, kMaxConnections))},
                {"transit_limit", Into(options.transit_limit, kAsSize)},
                {"tables", [&](const YamlEntry& list) { return ReadTables(list, config.tables); }}}));
  return config;
}

absl::StatusOr<ServerConfig> LoadConfig(const std::filesystem::path& path) {
  const std::string label = "config " + Quote(path.string());
  RR_ASSIGN_OR_RETURN(const std::string text, ReadUserFile("config", path));
  absl::StatusOr<ServerConfig> config = ParseConfig(text);
  if (!config.ok()) return Within(label, config.status());
  return config;
}

}  // namespace replayring
