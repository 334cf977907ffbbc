// Binds each member of a C++ struct to the protobuf field of the same name.
//
// A struct lists its members once, in an overload of ForEachMember:
//
//   constexpr void ForEachMember(Type<Stack> /*type*/, auto visit) {
//     visit(RR_MEMBER(field));
//     visit(RR_MEMBER(frames));
//   }
//
// Code that treats all members alike, such as member_codec.h, is written against that list. The compiler turns it into
// plain calls of the generated accessors, so it costs no more than code that names each member.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>
#include <variant>

namespace replayring {

template <typename T>
using Type = std::type_identity<T>;

enum class MemberRole : uint8_t {
  kPlain,
  kRequired,  // The member is a setting that has no default.
  kOption,    // Users set the member under this name, in C++ option structs and as a Python keyword.
};

// Each function can be called only with a struct or a message that has such a member or accessor.
template <MemberRole kItsRole, typename In, typename Get, typename Has, typename Set, typename Edit>
struct Member {
  static constexpr MemberRole kRole = kItsRole;

  std::string_view name;
  In in;      // in(owner) is owner.NAME.
  Get get;    // get(message) is message.NAME().
  Has has;    // has(message) is message.has_NAME().
  Set set;    // set(message, value) is message.set_NAME(value).
  Edit edit;  // edit(message) is *message.mutable_NAME().
};

template <MemberRole kRole, typename... Functions>
constexpr Member<kRole, Functions...> MakeMember(std::string_view name, Functions... functions) {
  return {name, functions...};
}

// Makes one alternative of a variant look like a std::optional, which is how a field of a `oneof` behaves.
template <typename Kind, typename Variant>
struct Alternative {
  Variant& variant;

  bool has_value() const { return std::holds_alternative<Kind>(variant); }
  const Kind& operator*() const { return std::get<Kind>(variant); }
  Kind& emplace() const { return variant.template emplace<Kind>(); }
};

template <typename Kind, typename Variant>
Alternative<Kind, Variant> AlternativeOf(Variant& variant) {
  return {variant};
}

template <typename T>
concept OptionalLike = requires(const T& value) { value.has_value(); };

}  // namespace replayring

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types.
#define RR_BIND(role, field, expression)                                                                   \
  MakeMember<MemberRole::role>(                                                                            \
      #field, [](auto& owner) -> decltype((expression)) { return expression; },                            \
      [](const auto& message) -> decltype(message.field()) { return message.field(); },                    \
      [](const auto& message) -> decltype(message.has_##field()) { return message.has_##field(); },        \
      [](auto& message, const auto& to) -> decltype(message.set_##field(to)) { message.set_##field(to); }, \
      [](auto& message) -> decltype(*message.mutable_##field()) { return *message.mutable_##field(); })

#define RR_MEMBER(name) RR_BIND(kPlain, name, owner.name)
#define RR_REQUIRED(name) RR_BIND(kRequired, name, owner.name)
#define RR_OPTION(name) RR_BIND(kOption, name, owner.name)
// Binds the alternative `Kind` of the member `variant` to the field `field` of a `oneof`.
#define RR_ALTERNATIVE(variant, Kind, field) RR_BIND(kPlain, field, AlternativeOf<Kind>(owner.variant))
// NOLINTEND(bugprone-macro-parentheses)
