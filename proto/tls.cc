#include "proto/tls.h"

#include "core/files.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {
namespace {

// gRPC would only log what is wrong with a file, and fail later without the reason.
absl::StatusOr<std::string> ReadPem(const char* setting, const TlsFiles::Path& path, std::string_view label) {
  if (!path) return std::string();
  RR_ASSIGN_OR_RETURN(std::string text, ReadUserFile(setting, *path));
  if (text.find(fmt::format("{}-----", label)) == std::string::npos) {
    return InvalidArgument("{} {} has no {} in PEM form", setting, Quote(*path), label);
  }
  if (text.find("ENCRYPTED PRIVATE KEY") != std::string::npos || text.find("4,ENCRYPTED") != std::string::npos) {
    return InvalidArgument("{} {} has a key that needs a passphrase; give one without", setting, Quote(*path));
  }
  return text.substr(text.find("-----"));
}

}  // namespace

absl::StatusOr<TlsFiles> TlsFiles::Load(const Path& cert, const Path& key, const char* ca_setting, const Path& ca) {
  if (cert.has_value() != key.has_value()) return InvalidArgument("give both tls_cert and tls_key, or neither");
  TlsFiles files;
  RR_ASSIGN_OR_RETURN(files.cert, ReadPem("tls_cert", cert, "CERTIFICATE"));
  RR_ASSIGN_OR_RETURN(files.key, ReadPem("tls_key", key, "PRIVATE KEY"));
  RR_ASSIGN_OR_RETURN(files.ca, ReadPem(ca_setting, ca, "CERTIFICATE"));
  return files;
}

}  // namespace replayring
