#include <sys/resource.h>

#include <csignal>

#include "cli/commands.h"
#include "core/base/log.h"
#include "core/base/status.h"
#include "core/os/pages.h"
#include "replayring/server.h"
#include "server/config/numbers.h"

namespace replayring {
namespace {

absl::StatusOr<ServerConfig> Configure(const ServeFlags& flags) {
  ServerConfig config;
  if (flags.config) {
    RR_ASSIGN_OR_RETURN(config, LoadConfig(*flags.config));
  }
  ServerOptions& options = config.options;
  if (flags.listen) options.address = *flags.listen;
  if (flags.metrics_listen) options.metrics_address = flags.metrics_listen;
  if (flags.threads) options.threads = flags.threads;
  if (flags.shm_socket) options.shm_socket = flags.shm_socket;
  if (flags.shm_access) options.shm_access = *flags.shm_access;
  if (flags.checkpoint_dir) options.checkpoint_dir = flags.checkpoint_dir;
  if (flags.restore) options.restore = flags.restore;
  if (flags.token_file) options.token_file = flags.token_file;
  if (flags.tls_cert) options.tls_cert = flags.tls_cert;
  if (flags.tls_key) options.tls_key = flags.tls_key;
  if (flags.tls_client_ca) options.tls_client_ca = flags.tls_client_ca;
  if (flags.checkpoint_keep) options.checkpoint_keep = *flags.checkpoint_keep;
  if (flags.checkpoint_interval) {
    const absl::StatusOr<double> seconds = ParseSeconds(*flags.checkpoint_interval);
    if (!seconds.ok()) return Within("--checkpoint-interval", seconds.status());
    options.checkpoint_interval = *seconds;
  }
  if (flags.allow_unauthenticated) options.allow_unauthenticated = true;
  if (flags.memory_limit) {
    const absl::StatusOr<int64_t> bytes = ParseSize(*flags.memory_limit);
    if (!bytes.ok()) return Within("--memory-limit", bytes.status());
    options.memory_limit = *bytes;
  }
  return config;
}

// Each client takes a descriptor or two, and the usual soft limit is 1,024.
void AllowAllDescriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

absl::Status Serve(const ServeFlags& flags) {
  SetLogLevel(flags.log_level);
  RR_ASSIGN_OR_RETURN(ServerConfig config, Configure(flags));
  AllowAllDescriptors();
  UseFewHeaps();

  // The signals are blocked before any thread starts, so that all inherit the mask and only sigwait sees them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  struct sigaction on_hangup = {};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&stop_signals, SIGHUP);  // Under nohup it stays ignored.
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // A log reader that goes away is no reason to lose the tables.
  std::signal(SIGXFSZ, SIG_IGN);  // Nor is a checkpoint that is larger than a file may be.
  config.options.interrupted = [&] {
    const timespec at_once{};
    return sigtimedwait(&stop_signals, nullptr, &at_once) > 0;
  };

  RR_ASSIGN_OR_RETURN(Server server, Server::Start(config.tables, config.options));
  // This is the only line on standard output: a script reads it to learn the port, and that the server is ready.
  std::printf("listening on %s\n", server.address().c_str());
  std::fflush(stdout);

  int received = 0;
  sigwait(&stop_signals, &received);
  LogInfo(fmt::format("stopping on SIG{}", received == SIGINT ? "INT" : received == SIGHUP ? "HUP" : "TERM"));
  return server.Shutdown();
}

}  // namespace replayring
