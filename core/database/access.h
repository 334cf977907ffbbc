// Who may do what.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/access.h"

namespace replayring {

inline constexpr size_t kMaxTokenBytes = 1024;

// What a request does, as far as roles go.
enum class Action : uint8_t {
  kLook,    // At tables' settings and figures. Every role may.
  kFetch,   // Published weights.
  kWrite,   // Steps.
  kLearn,   // Sample, write back and publish.
  kManage,  // Tables and checkpoints.
};

// What one client may do.
class Rights {
 public:
  static Rights All() { return Rights().With(Role::kAdmin); }

  Rights With(Role role) const;
  bool empty() const { return roles_ == 0; }
  // PermissionDenied, or Unauthenticated if there are no rights at all.
  absl::Status Check(Action action) const;

 private:
  uint8_t roles_ = 0;
};

// A server's tokens. No message or log ever has any part of one.
class Keyring {
 public:
  // From `tokens`, the file, and REPLAYRING_ACTOR_TOKEN and its like.
  static absl::StatusOr<Keyring> Load(const std::vector<Token>& tokens, const std::optional<std::string>& file);

  bool empty() const { return keys_.empty(); }
  // All, if the server has no tokens. The time that it takes says nothing of them.
  Rights RightsOf(std::string_view token) const;

 private:
  using Padded = std::array<char, kMaxTokenBytes + 1>;

  struct Key {
    Padded secret;
    Role role;
  };

  absl::Status Add(Role role, std::string_view secret);
  absl::Status AddLines(const std::string& text);

  std::vector<Key> keys_;
};

// A client's token: the one given, the file's, or else that of REPLAYRING_TOKEN or REPLAYRING_TOKEN_FILE. Empty if
// there is none.
absl::StatusOr<std::string> FindToken(const std::optional<std::string>& token, const std::optional<std::string>& file);

}  // namespace replayring
