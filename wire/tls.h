#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace replayring {

// The contents of one end's PEM files. Each is empty if its file is not given.
struct TlsFiles {
  using Path = std::optional<std::string>;

  // `ca_setting` is what this end calls the file of the authorities that it trusts.
  static absl::StatusOr<TlsFiles> Load(const Path& cert, const Path& key, const char* ca_setting, const Path& ca);

  std::string cert;
  std::string key;
  std::string ca;
};

// The certificates that SSL_CERT_FILE and SSL_CERT_DIR name, as PEM. Other programs trust these in place of the
// system's. Empty if neither is set.
absl::StatusOr<std::string> AuthoritiesOfEnvironment();

}  // namespace replayring
