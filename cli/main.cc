// The `replayring` executable: flags and exit codes.
#include <CLI/CLI.hpp>
#include <cstdlib>
#include <exception>

#include "cli/commands.h"
#include "core/base/status.h"
#include "server/config/numbers.h"
#include "wire/grpc_runtime.h"

namespace replayring {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;  // A flag or the config file is wrong.

CLI::App* AddServe(CLI::App& app, ServeFlags& flags) {
  CLI::App* serve =
      app.add_subcommand("serve", "Run a server until SIGINT, SIGTERM or SIGHUP. Clients may create tables.");
  serve->add_option("--config", flags.config, "A YAML file of tables and settings")->type_name("FILE");
  serve->add_option("--listen", flags.listen, fmt::format("Port 0 picks a free one [{}]", kDefaultAddress))
      ->type_name("HOST:PORT");
  serve->add_option("--metrics-listen", flags.metrics_listen, "Serve Prometheus metrics there")->type_name("HOST:PORT");
  serve
      ->add_option("--memory-limit", flags.memory_limit,
                   "For tables and weights, such as 4GiB [up to 80% of the memory]")
      ->type_name("SIZE");
  serve->add_option("--threads", flags.threads, "For one gather or append [all CPUs]")->type_name("N");
  serve
      ->add_option("--shm-socket", flags.shm_socket,
                   "Where learners on this host get shared memory [a new name in /tmp]")
      ->type_name("PATH");
  serve->add_option("--shm-access", flags.shm_access, "Who may use that socket: user, group, all or none [user]")
      ->type_name("WHO");
  serve->add_option("--checkpoint-dir", flags.checkpoint_dir, "Restore from this folder, and save there")
      ->type_name("DIR");
  serve->add_option("--checkpoint-interval", flags.checkpoint_interval, "Such as 90s or 1h; 0 for no timer [10min]")
      ->type_name("TIME");
  serve->add_option("--checkpoint-keep", flags.checkpoint_keep, "How many checkpoints without a name to keep [3]")
      ->type_name("N");
  serve->add_option("--restore", flags.restore, "Start from this checkpoint [the folder's newest]")
      ->type_name("NAME|FILE");
  serve->add_option("--token-file", flags.token_file, "Lines of `ROLE: TOKEN`: actor, learner, admin or monitor")
      ->type_name("FILE");
  serve->add_option("--tls-cert", flags.tls_cert, "The server's certificate, for TLS")->type_name("FILE");
  serve->add_option("--tls-key", flags.tls_key, "Its private key")->type_name("FILE");
  serve->add_option("--tls-client-ca", flags.tls_client_ca, "Let in only clients with a certificate from these")
      ->type_name("FILE");
  serve->add_flag("--allow-unauthenticated", flags.allow_unauthenticated,
                  "Serve other users and other hosts without tokens or client certificates");
  serve->add_option("--log-level", flags.log_level, "What to log on standard error")
      ->transform(CLI::IsMember({"debug", "info", "warning", "error", "off"}, CLI::ignore_case))
      ->capture_default_str();
  serve->footer("Example: replayring serve --config replay.yaml --memory-limit 8GiB");
  return serve;
}

CLI::App* AddRemote(CLI::App& app, const std::string& name, const std::string& description, RemoteFlags& flags) {
  CLI::App* command = app.add_subcommand(name, description);
  command->add_option("address", flags.address, "The server")->type_name("HOST:PORT")->capture_default_str();
  command
      ->add_option(
          "--timeout", flags.timeout,
          name == "checkpoint" ? "How long to wait [3 to connect, and no limit for the save]" : "How long to wait [3]")
      ->transform([](const std::string& text) {
        const absl::StatusOr<double> seconds = ParseSeconds(text);
        return seconds.ok() ? fmt::to_string(*seconds) : text;
      })
      ->type_name("SECONDS");
  ClientOptions& access = flags.access;
  command->add_option("--token-file", access.token_file, "A file with the token [$REPLAYRING_TOKEN]")
      ->type_name("FILE");
  command->add_flag("--tls", access.tls, "Use TLS, which the options below imply");
  command->add_option("--tls-ca", access.tls_ca, "Who may vouch for the server [the system's authorities]")
      ->type_name("FILE");
  command->add_option("--tls-cert", access.tls_cert, "The client's certificate")->type_name("FILE");
  command->add_option("--tls-key", access.tls_key, "Its private key")->type_name("FILE");
  command->add_option("--tls-server-name", access.tls_server_name, "That the server's certificate must have [its host]")
      ->type_name("NAME");
  command->footer(fmt::format("Example: replayring {} {}", name, kDefaultAddress));
  return command;
}

CLI::App* AddTop(CLI::App& app, RemoteFlags& remote, TopFlags& flags) {
  CLI::App* top = AddRemote(app, "top", "Watch a server's tables, and who waits for whom. Press q to leave.", remote);
  top->add_option("--interval", flags.interval, "Between views, such as 0.5s")
      ->type_name("TIME")
      ->capture_default_str();
  top->add_option("--count", flags.count, "Print so many views as plain text, and exit")->type_name("N");
  top->add_option("--table", flags.table, "Show only this one")->type_name("NAME");
  return top;
}

int Main(int argc, char** argv) {
  QuietenGrpc();
  CLI::App app("A replay buffer for reinforcement learning, run as a service.", "replayring");
  app.set_version_flag("--version", "replayring " REPLAYRING_VERSION);
  app.require_subcommand(0, 1);
  ServeFlags serve_flags;
  RemoteFlags remote_flags;
  TopFlags top_flags;
  bool json = false;
  std::optional<std::string> name;
  const CLI::App* serve = AddServe(app, serve_flags);
  CLI::App* info = AddRemote(app, "info", "Describe a server's tables.", remote_flags);
  info->add_flag("--json", json, "Print JSON, for scripts");
  const CLI::App* top = AddTop(app, remote_flags, top_flags);
  CLI::App* checkpoint = AddRemote(app, "checkpoint", "Have a server save, and wait for that.", remote_flags);
  checkpoint->add_option("--name", name, "Keep it under this name, for serve --restore")->type_name("NAME");
  AddRemote(app, "health", "Exit with 0 if a server is serving, and with 1 if not.", remote_flags);
  app.footer("Example: replayring serve --help\nExits with 1 on a failure, and with 2 for a bad flag or config file.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kBadUsage;
  }

  const absl::Status status = serve->parsed()        ? Serve(serve_flags)
                              : info->parsed()       ? PrintInfo(remote_flags, json)
                              : top->parsed()        ? Top(remote_flags, top_flags)
                              : checkpoint->parsed() ? TakeCheckpoint(remote_flags, name)
                                                     : PrintHealth(remote_flags);
  if (status.ok() && std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "cannot print");
  if (status.ok()) return 0;
  fmt::print(stderr, "replayring: {}\n", Message(status));
  return absl::IsInvalidArgument(status) ? kBadUsage : kFailure;
}

}  // namespace
}  // namespace replayring

int main(int argc, char** argv) {
  try {
    return replayring::Main(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "replayring: %s\n", error.what());
    return replayring::kFailure;
  }
}
