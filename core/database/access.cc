#include "core/database/access.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "core/os/files.h"
#include "core/request/choices.h"

namespace replayring {
namespace {

constexpr size_t kMaxTokens = 1024;

constexpr uint8_t BitOf(Role role) { return 1 << static_cast<int>(role); }

std::string Trimmed(const std::string& text) { return std::string(absl::StripAsciiWhitespace(text)); }

absl::Status CheckToken(std::string_view token) {
  const auto visible = [](char letter) { return absl::ascii_isgraph(letter); };
  if (!token.empty() && token.size() <= kMaxTokenBytes && std::ranges::all_of(token, visible)) return absl::OkStatus();
  return InvalidArgument("a token is 1 to {} ASCII characters without spaces", kMaxTokenBytes);
}

// As YAML and shells let people write it.
std::string Unquoted(const std::string& word) {
  const bool quoted = word.size() >= 2 && (word.front() == '"' || word.front() == '\'') && word.back() == word.front();
  return quoted ? word.substr(1, word.size() - 2) : word;
}

std::string WithoutComment(const std::string& line) {
  const std::string text = Trimmed(line);
  return text.starts_with('#') ? "" : Trimmed(text.substr(0, std::min(text.find(" #"), text.find("\t#"))));
}

// What follows the role on a line of a token file, without the separator or a comment.
std::string SecretIn(const std::string& rest) {
  const std::string text = Trimmed(rest);
  return Unquoted(WithoutComment(text.substr(text.starts_with(':') || text.starts_with('=') ? 1 : 0)));
}

// Of a client's file: its lines other than comments.
std::string SoleSecretIn(const std::string& text) {
  if (CheckToken(Trimmed(text)).ok()) return Unquoted(Trimmed(text));
  std::string kept;
  for (const auto& line : absl::StrSplit(text, '\n')) kept += WithoutComment(std::string(line)) + "\n";
  return Unquoted(Trimmed(kept));
}

// Docker's --env-file keeps quotes, and `TOKEN=""` must not become a token of two quotation marks.
std::optional<std::string> Variable(const std::string& name) {
  const char* const value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? std::optional(Unquoted(Trimmed(value))) : std::nullopt;
}

}  // namespace

Rights Rights::With(Role role) const {
  Rights more = *this;
  more.roles_ |= BitOf(role);
  return more;
}

absl::Status Rights::Check(Action action) const {
  if (empty()) {
    return absl::UnauthenticatedError(
        "the server needs a token, and got none or a wrong one; give token or token_file, or set REPLAYRING_TOKEN");
  }
  if (action == Action::kLook || (action == Action::kFetch && roles_ != BitOf(Role::kMonitor))) return absl::OkStatus();
  if (action == Action::kFetch)
    return absl::PermissionDeniedError("a token with the role monitor cannot fetch weights");
  const Role needed = action == Action::kWrite   ? Role::kActor
                      : action == Action::kLearn ? Role::kLearner
                                                 : Role::kAdmin;
  if ((roles_ & (BitOf(needed) | BitOf(Role::kAdmin))) != 0) return absl::OkStatus();
  return absl::PermissionDeniedError(fmt::format("this call needs a token with the role {}{}", WordFor(needed),
                                                 needed != Role::kAdmin ? " or admin" : ""));
}

absl::StatusOr<Keyring> Keyring::Load(const std::vector<Token>& tokens, const std::optional<std::string>& file) {
  Keyring keyring;
  for (const Token& token : tokens) RR_RETURN_IF_ERROR(keyring.Add(token.role, Trimmed(token.secret)));
  if (file) {
    RR_ASSIGN_OR_RETURN(const std::string text, ReadUserText("token_file", *file));
    RR_RETURN_IF_ERROR(Within("token_file " + Quote(*file), keyring.AddLines(text)));
  }
  for (const Role role : {Role::kActor, Role::kLearner, Role::kAdmin, Role::kMonitor}) {
    const std::string name = fmt::format("REPLAYRING_{}_TOKEN", absl::AsciiStrToUpper(std::string(WordFor(role))));
    // One that is set but empty is refused too: whoever set it expects a server that is closed.
    if (const std::optional<std::string> value = Variable(name))
      RR_RETURN_IF_ERROR(Within(name, keyring.Add(role, *value)));
  }
  return keyring;
}

absl::Status Keyring::Add(Role role, std::string_view secret) {
  RR_RETURN_IF_ERROR(CheckToken(secret));
  if (keys_.size() == kMaxTokens) return InvalidArgument("a server has at most {} tokens", kMaxTokens);
  secret.copy(keys_.emplace_back(Key{{}, role}).secret.data(), secret.size());
  return absl::OkStatus();
}

absl::Status Keyring::AddLines(const std::string& text) {
  const size_t before = keys_.size();
  int number = 0;
  for (const auto& whole_line : absl::StrSplit(text, '\n')) {
    const std::string place = fmt::format("line {}", ++number);
    const std::string line = Trimmed(std::string(whole_line));
    if (line.empty() || line.starts_with('#')) continue;
    const size_t gap = std::min(line.find_first_of(":= \t"), line.size());
    const absl::StatusOr<Role> role = ParseChoice<Role>(absl::AsciiStrToLower(line.substr(0, gap)));
    // Its own message would quote what may be a token.
    if (!role.ok()) return InvalidArgument("{}: expected `ROLE: TOKEN`, with actor, learner, admin or monitor", place);
    RR_RETURN_IF_ERROR(Within(place, Add(*role, SecretIn(line.substr(gap)))));
  }
  return keys_.size() > before ? absl::OkStatus() : InvalidArgument("has no token");
}

Rights Keyring::RightsOf(std::string_view token) const {
  if (keys_.empty()) return Rights::All();
  if (!CheckToken(token).ok()) return {};
  Padded given{};
  token.copy(given.data(), token.size());
  Rights rights;
  for (const Key& key : keys_) {
    // The byte after the token is compared too, and is zero only in a secret that is no longer.
    volatile char difference = 0;
    for (size_t i = 0; i <= token.size(); ++i) difference = static_cast<char>(difference | (key.secret[i] ^ given[i]));
    if (difference == 0) rights = rights.With(key.role);
  }
  return rights;
}

absl::StatusOr<std::string> FindToken(const std::optional<std::string>& token, const std::optional<std::string>& file) {
  if (token && file) return InvalidArgument("give either token or token_file");
  if (const std::string named = Variable("REPLAYRING_TOKEN_FILE").value_or(""); !token && !file && !named.empty()) {
    if (!Variable("REPLAYRING_TOKEN").value_or("").empty())
      return InvalidArgument("set either REPLAYRING_TOKEN or REPLAYRING_TOKEN_FILE");
    return Within("REPLAYRING_TOKEN_FILE", FindToken({}, named));
  }
  std::string source = token ? "token" : "REPLAYRING_TOKEN";
  std::string found = token ? Trimmed(*token) : Variable(source).value_or("");
  if (file) {
    RR_ASSIGN_OR_RETURN(const std::string text, ReadUserText("token_file", *file));
    source = fmt::format("token_file {} must hold just the client's token", Quote(*file));
    found = SoleSecretIn(text);
  }
  if (token || file || !found.empty()) RR_RETURN_IF_ERROR(Within(source, CheckToken(found)));
  return found;
}

}  // namespace replayring
