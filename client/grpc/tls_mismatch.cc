#include "client/grpc/tls_mismatch.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "core/os/file_descriptor.h"

namespace replayring {
namespace {

constexpr auto kHandshakeTime = std::chrono::milliseconds(500);
constexpr auto kBetweenHandshakes = std::chrono::seconds(1);

template <typename T, typename Free>
auto Owned(T* object, Free free) {
  return std::unique_ptr<T, Free>(object, free);
}

bool AwaitSocket(const FileDescriptor& socket, int16_t events, Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  pollfd watched{socket.get(), events, 0};
  return left > 0 && poll(&watched, 1, static_cast<int>(left)) == 1 && (watched.revents & POLLNVAL) == 0;
}

FileDescriptor ConnectTcp(const std::vector<SocketAddress>& server, Clock::time_point deadline) {
  for (const SocketAddress& address : server) {
    FileDescriptor link(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (connect(link.get(), address.get(), address.size) != 0 && errno != EINPROGRESS) continue;
    // Sending nothing fails if the connection did.
    if (AwaitSocket(link, POLLOUT, deadline) && send(link.get(), "", 0, MSG_NOSIGNAL) == 0) return link;
  }
  return {};
}

void Present(SSL& ssl, const TlsFiles& files) {
  const auto reader = [](const std::string& pem) {
    return Owned(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  };
  const auto chain = reader(files.cert);
  const auto next = [&] { return Owned(PEM_read_bio_X509_AUX(chain.get(), nullptr, nullptr, nullptr), X509_free); };
  SSL_use_certificate(&ssl, next().get());
  while (const auto issuer = next()) SSL_add1_chain_cert(&ssl, issuer.get());
  SSL_use_PrivateKey(
      &ssl, Owned(PEM_read_bio_PrivateKey(reader(files.key).get(), nullptr, nullptr, nullptr), EVP_PKEY_free).get());
}

struct Handshake {
  bool speaks_tls = false;
  bool wants_certificate = false;
  bool hung_up = false;  // Before the first byte of HTTP/2.
};

// The server is not verified, since nothing is entrusted to it. OpenSSL gets memory and not the socket, which it would
// write to without MSG_NOSIGNAL.
Handshake TryHandshake(const std::vector<SocketAddress>& server, const TlsFiles& files) {
  constexpr std::array<unsigned char, 3> kHttp2 = {2, 'h', '2'};
  const Clock::time_point deadline = Clock::now() + kHandshakeTime;
  const absl::Cleanup forget_errors = [] { ERR_clear_error(); };
  Handshake seen;
  const FileDescriptor link = ConnectTcp(server, deadline);
  const auto context = Owned(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  const auto ssl = Owned(SSL_new(context.get()), SSL_free);
  if (!link.valid() || ssl == nullptr) return seen;
  SSL_set_bio(ssl.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_connect_state(ssl.get());
  SSL_set_alpn_protos(ssl.get(), kHttp2.data(), kHttp2.size());
  const auto note_request = [](SSL* /*ssl*/, void* wanted) {
    return static_cast<int>(*static_cast<bool*>(wanted) = true);
  };
  SSL_set_cert_cb(ssl.get(), note_request, &seen.wants_certificate);
  if (!files.cert.empty()) Present(*ssl, files);

  for (std::array<char, 4096> bytes{}; !seen.hung_up;) {
    ERR_clear_error();
    const int result = SSL_read(ssl.get(), bytes.data(), 1);
    if (result > 0) break;
    seen.hung_up = SSL_get_error(ssl.get(), result) != SSL_ERROR_WANT_READ;
    if (seen.hung_up) break;
    for (int size = 0; (size = BIO_read(SSL_get_wbio(ssl.get()), bytes.data(), bytes.size())) > 0;) {
      send(link.get(), bytes.data(), size, MSG_NOSIGNAL);  // A handshake fits the socket's buffer.
    }
    if (!AwaitSocket(link, POLLIN, deadline)) break;
    const ssize_t size = recv(link.get(), bytes.data(), bytes.size(), 0);
    seen.hung_up = size <= 0;
    if (size > 0) BIO_write(SSL_get_rbio(ssl.get()), bytes.data(), static_cast<int>(size));
  }
  seen.speaks_tls = SSL_get_peer_cert_chain(ssl.get()) != nullptr;
  return seen;
}

}  // namespace

std::string_view TlsMismatch::Explain(std::string_view failure, const std::vector<SocketAddress>& server) const {
  // gRPC has one code for all of these. The words are OpenSSL's, and BoringSSL's too but for case and underscores.
  std::string words = absl::AsciiStrToLower(std::string(failure));
  std::ranges::replace(words, '_', ' ');
  const auto says = [&](std::string_view phrase) { return words.find(phrase) != std::string::npos; };
  if (says("wrong version number")) return "it doesn't use TLS; leave out tls and the other tls_ options";
  if (says("certificate verify failed")) return "its certificate has expired, or is not from an authority of tls_ca";
  if (says("not in peer certificate")) return "its certificate is for other names; give one as tls_server_name";

  // A server hangs up on a client without TLS or without a good certificate. But so does a tunnel or a container's
  // port while the server behind it starts, and that is worth waiting for.
  if (!says("socket closed") && !says("connection reset") && !says("broken pipe") && !says("alert")) return {};
  if (Clock::now() < next_handshake_.load()) return {};
  next_handshake_ = Clock::now() + kBetweenHandshakes;
  const Handshake seen = TryHandshake(server, files_);
  if (!tls_) return seen.speaks_tls ? "it uses TLS; give tls or tls_ca" : "";
  if (!seen.wants_certificate || !seen.hung_up) return {};
  return files_.cert.empty()
             ? "it needs a client certificate; give tls_cert and tls_key"
             : "it refuses tls_cert, which has expired or is not from an authority of its tls_client_ca";
}

}  // namespace replayring
