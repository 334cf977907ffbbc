#include "wire/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <filesystem>
#include <memory>
#include <regex>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/os/files.h"

// gRPC would only log what is wrong with a file, and fail later without the reason. So they are all checked here.
namespace replayring {
namespace {

using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using PrivateKey = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

auto ReaderOf(const std::string& pem) {
  return std::unique_ptr<BIO, decltype(&BIO_free)>(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
}

// Without it, OpenSSL would ask on the terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

// Null if any of them is damaged.
Certificate FirstCertificate(const std::string& pem) {
  const auto reader = ReaderOf(pem);
  const auto next = [&] {
    return Certificate(PEM_read_bio_X509_AUX(reader.get(), nullptr, NoPassphrase, nullptr), X509_free);
  };
  Certificate first = next();
  while (first != nullptr && next() != nullptr) {
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) first.reset();
  return first;
}

absl::StatusOr<std::string> ReadPem(const char* setting, const TlsFiles::Path& path, std::string_view label) {
  if (!path) return std::string();
  if (path->find("-----BEGIN") != std::string::npos) {  // Any other message would quote the key.
    return InvalidArgument("{} must be the path of a PEM file, not its contents", setting);
  }
  RR_ASSIGN_OR_RETURN(std::string text, ReadUserFile(setting, *path));
  if (text.find(fmt::format("{}-----", label)) == std::string::npos) {
    return InvalidArgument("{} {} has no {} in PEM form", setting, Quote(*path), label);
  }
  if (text.find("ENCRYPTED PRIVATE KEY") != std::string::npos || text.find("4,ENCRYPTED") != std::string::npos) {
    return InvalidArgument("{} {} has a key that needs a passphrase; give one without", setting, Quote(*path));
  }
  return text.substr(text.find("-----"));
}

absl::Status Damaged(const char* setting, const std::string& path) {
  return InvalidArgument("{} {} is damaged or cut short", setting, Quote(path));
}

}  // namespace

absl::StatusOr<TlsFiles> TlsFiles::Load(const Path& cert, const Path& key, const char* ca_setting, const Path& ca) {
  if (cert.has_value() != key.has_value()) return InvalidArgument("give both tls_cert and tls_key, or neither");
  TlsFiles files;
  if (!cert && !ca) return files;
  RR_ASSIGN_OR_RETURN(files.cert, ReadPem("tls_cert", cert, "CERTIFICATE"));
  RR_ASSIGN_OR_RETURN(files.key, ReadPem("tls_key", key, "PRIVATE KEY"));
  RR_ASSIGN_OR_RETURN(files.ca, ReadPem(ca_setting, ca, "CERTIFICATE"));

  const absl::Cleanup forget_errors = [] {
    ERR_clear_error();
  };  // Or this thread's next use of OpenSSL would find them.
  if (ca && FirstCertificate(files.ca) == nullptr) return Damaged(ca_setting, *ca);
  if (!cert || !key) return files;
  const Certificate own = FirstCertificate(files.cert);
  if (own == nullptr) return Damaged("tls_cert", *cert);
  const PrivateKey secret(PEM_read_bio_PrivateKey(ReaderOf(files.key).get(), nullptr, NoPassphrase, nullptr),
                          EVP_PKEY_free);
  if (secret == nullptr) return Damaged("tls_key", *key);
  if (X509_check_private_key(own.get(), secret.get()) != 1) {
    return InvalidArgument("tls_key {} is not the key of the first certificate in tls_cert {}", Quote(*key),
                           Quote(*cert));
  }
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (context == nullptr || SSL_CTX_use_certificate(context.get(), own.get()) != 1) {
    return InvalidArgument("OpenSSL finds the key or the signature of tls_cert {} too weak", Quote(*cert));
  }
  return files;
}

absl::StatusOr<std::string> AuthoritiesOfEnvironment() {
  const auto variable = [](const char* name) -> std::string {
    const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return value != nullptr ? value : "";
  };
  std::string pem;
  if (const std::string file = variable("SSL_CERT_FILE"); !file.empty()) {
    RR_ASSIGN_OR_RETURN(pem, ReadPem("SSL_CERT_FILE", file, "CERTIFICATE"));
  }
  const std::vector<std::string> folders = absl::StrSplit(variable("SSL_CERT_DIR"), ':', absl::SkipEmpty());
  for (const std::string& folder : folders) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      // OpenSSL trusts only the files that `openssl rehash` has named, such as 5ad8a5d6.0.
      if (!std::regex_match(entry->path().filename().string(), std::regex(R"([0-9a-f]{8}\.\d+)"))) continue;
      pem += "\n" + ReadPem("SSL_CERT_DIR", entry->path(), "CERTIFICATE").value_or("");
    }
  }
  return pem;
}

}  // namespace replayring
