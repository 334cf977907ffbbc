#include "tests/fuzz/input.h"

#include <google/protobuf/unknown_field_set.h>

#include <bit>
#include <cstring>
#include <limits>

#include "absl/strings/str_split.h"

namespace replayring::fuzz {
namespace {

using google::protobuf::UnknownField;

constexpr const char* kSeparator = "\n--\n";

// Mostly where a check or a computation could be off by one, or overflow.
uint64_t NumberAfter(uint64_t old, Random& random) {
  using Real = std::numeric_limits<double>;
  constexpr std::array kReals = {Real::infinity(), Real::quiet_NaN(), Real::max(), Real::denorm_min(), -1.0, 1.0, 1e30};
  const uint64_t nudge = random.Below(5) - 2;
  switch (random.Below(6)) {
    case 0:
      return old + nudge;
    case 1:
      return (uint64_t{1} << random.Below(64)) + nudge;
    case 2:
      return (uint64_t{1} << std::array{31, 32, 60, 63}[random.Below(4)]) + nudge;
    case 3:
      return std::bit_cast<uint64_t>(kReals[random.Below(kReals.size())]);
    default:
      return random.Below(18) - 1;
  }
}

void MutateField(UnknownField& field, Random& random) {
  if (field.type() == UnknownField::TYPE_VARINT) field.set_varint(NumberAfter(field.varint(), random));
  if (field.type() == UnknownField::TYPE_FIXED64) field.set_fixed64(NumberAfter(field.fixed64(), random));
  if (field.type() != UnknownField::TYPE_LENGTH_DELIMITED) return;
  std::string inner(field.length_delimited());
  MutateMessage(inner, random);
  field.set_length_delimited(inner);
}

}  // namespace

std::vector<Part> Split(std::string_view input) {
  std::vector<Part> parts;
  for (const auto& text : absl::StrSplit(std::string(input), kSeparator, absl::SkipEmpty())) {
    parts.push_back({static_cast<uint8_t>(text[0]), std::string(text.substr(1))});
  }
  return parts;
}

std::string Join(const std::vector<Part>& parts) {
  std::string input;
  for (const Part& part : parts) input += static_cast<char>(part.kind) + part.body + kSeparator;
  return input;
}

std::string Mutate(const Target& target, std::string_view input, std::string_view other, Random& random) {
  std::vector<Part> parts = Split(input);
  const std::vector<Part> others = Split(other);
  if (parts.empty() || others.empty()) return std::string(input);
  const auto part = parts.begin() + static_cast<int64_t>(random.Below(parts.size()));
  switch (random.Below(12)) {
    case 0:
      parts.erase(part);
      break;
    case 1:
    case 2:
      parts.insert(part + static_cast<int64_t>(random.Below(2)), others[random.Below(others.size())]);
      break;
    case 3:
      part->body.replace(random.Below(part->body.size() + 1), random.Below(2), 1, static_cast<char>(random.Next()));
      break;
    default:
      target.mutate(part->body, random);
  }
  return Join(parts);
}

void MutateMessage(std::string& bytes, Random& random) {
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(bytes) || fields.empty()) {  // Text, a payload, or packed numbers.
    if (bytes.size() > 16) return MutateNumbers(bytes, random);
    std::string number;
    uint64_t value = NumberAfter(0, random);
    for (; value >= 0x80; value >>= 7) number += static_cast<char>(value | 0x80);
    bytes.replace(random.Below(bytes.size() + 1), random.Below(2), number + static_cast<char>(value));
    return;
  }
  const int index = static_cast<int>(random.Below(fields.field_count()));
  switch (random.Below(12)) {
    case 0:
      fields.DeleteSubrange(index, 1);
      break;
    case 1:
      fields.AddField(UnknownField(fields.field(index)));
      break;
    case 2:
      fields.AddVarint(static_cast<int>(random.Below(14)) + 1, NumberAfter(0, random));
      break;
    default:
      MutateField(*fields.mutable_field(index), random);
  }
  if (!fields.SerializeToString(&bytes)) bytes.clear();
}

void MutateNumbers(std::string& bytes, Random& random) {
  uint64_t number = 0;
  if (bytes.size() < sizeof(number)) return;
  char* at = nullptr;
  // A small value other than zero is likely where a number begins.
  for (int attempt = 0; attempt < 8 && (number == 0 || number > 0xff); ++attempt) {
    at = &bytes[random.Below(bytes.size() - sizeof(number) + 1)];
    std::memcpy(&number, at, sizeof(number));
  }
  number = NumberAfter(number, random);
  std::memcpy(at, &number, sizeof(number));
}

}  // namespace replayring::fuzz
