// Converts any struct that lists its members (see member.h) to and from its protobuf message.
//
// A field that a message leaves out keeps the struct's default. Where protobuf cannot tell whether a field is left out,
// an empty string or list counts as left out, and so does a zero for an enum or a std::optional.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/generated_enum_reflection.h>

#include <concepts>
#include <ranges>
#include <string>

#include "core/base/status.h"
#include "core/request/member.h"

namespace replayring {

// A protobuf enum has the values of its C++ enum in the same order, after a first one that stands for "unspecified".
template <typename Wire, typename Enum>
Wire EncodeEnum(Enum value) {
  return static_cast<Wire>(static_cast<int>(value) + 1);
}

// Leaves `value` as it is if `wire` is "unspecified". `name` is for the error.
template <typename Wire, typename Enum>
absl::Status DecodeEnum(std::string_view name, Wire wire, Enum& value) {
  static const int kCount = google::protobuf::GetEnumDescriptor<Wire>()->value_count();
  const int number = wire;
  if (number < 0 || number >= kCount) return InvalidArgument("{} has the unknown value {}", name, number);
  if (number != 0) value = static_cast<Enum>(number - 1);
  return absl::OkStatus();
}

// `message` must be empty.
template <typename Struct, typename Wire>
void EncodeMembers(const Struct& value, Wire& message);

// `value` must have its defaults. A std::span in it will refer to `message`.
template <typename Wire, typename Struct>
absl::Status DecodeMembers(const Wire& message, Struct& value);

namespace member_codec {

template <typename T>
concept Plain = std::is_arithmetic_v<T> || std::same_as<T, std::string>;

template <typename Value>
void Encode(const auto& member, const Value& value, auto& message) {
  if constexpr (OptionalLike<Value>) {
    if (value.has_value()) Encode(member, *value, message);
  } else if constexpr (std::is_enum_v<Value>) {
    member.set(message, EncodeEnum<decltype(member.get(message))>(value));
  } else if constexpr (Plain<Value>) {
    member.set(message, value);
  } else if constexpr (!std::ranges::range<Value>) {
    EncodeMembers(value, member.edit(message));
  } else if constexpr (Plain<std::ranges::range_value_t<Value>>) {
    if (!value.empty()) member.edit(message).Add(value.begin(), value.end());
  } else {
    for (const auto& item : value) EncodeMembers(item, *member.edit(message).Add());
  }
}

template <typename Value, typename Bound, typename Wire>
bool IsLeftOut(const Bound& member, const Wire& message) {
  if constexpr (std::invocable<decltype(member.has), const Wire&>) {
    return !member.has(message);
  } else if constexpr (std::ranges::range<Value>) {
    return member.get(message).empty();
  } else {
    return !std::is_arithmetic_v<Value> && member.get(message) == 0;
  }
}

template <typename Value>
absl::Status Decode(std::string_view name, const auto& wire, Value& value) {
  if constexpr (OptionalLike<Value>) {
    return Decode(name, wire, value.emplace());
  } else if constexpr (std::is_enum_v<Value>) {
    return DecodeEnum(name, wire, value);
  } else if constexpr (Plain<Value>) {
    value = wire;
  } else if constexpr (!std::ranges::range<Value>) {
    return DecodeMembers(wire, value);
  } else if constexpr (std::ranges::borrowed_range<Value>) {
    value = Value(wire.data(), wire.size());
  } else if constexpr (Plain<std::ranges::range_value_t<Value>>) {
    value.assign(wire.begin(), wire.end());
  } else {
    value.reserve(wire.size());
    for (const auto& item : wire) {
      const absl::Status status = DecodeMembers(item, value.emplace_back());
      if (!status.ok()) return Within(fmt::format("{}[{}]", name, value.size() - 1), status);
    }
  }
  return absl::OkStatus();
}

}  // namespace member_codec

template <typename Struct, typename Wire>
void EncodeMembers(const Struct& value, Wire& message) {
  ForEachMember(Type<Struct>(), [&](auto member) { member_codec::Encode(member, member.in(value), message); });
}

template <typename Wire, typename Struct>
absl::Status DecodeMembers(const Wire& message, Struct& value) {
  absl::Status status;
  ForEachMember(Type<Struct>(), [&]<typename Bound>(Bound member) {
    auto&& target = member.in(value);
    if (!member_codec::IsLeftOut<std::remove_cvref_t<decltype(target)>>(member, message)) {
      status.Update(member_codec::Decode(member.name, member.get(message), target));
    } else if (Bound::kRole == MemberRole::kRequired && std::is_enum_v<std::remove_cvref_t<decltype(target)>>) {
      // Validation refuses an empty name or list later, but could not tell a missing enum from its first value.
      status.Update(InvalidArgument("{} is missing", member.name));
    }
  });
  return status;
}

}  // namespace replayring
