#include "core/request/choices.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "replayring/v1/replay.pb.h"

namespace replayring {
namespace {

// Enums are converted by their position (see EncodeEnum), so each pair must end with the same value.
constexpr bool EndAlike(auto last, int last_on_the_wire) { return static_cast<int>(last) + 1 == last_on_the_wire; }
static_assert(EndAlike(DType::kFloat64, v1::DType_MAX));
static_assert(EndAlike(Boundary::kPad, v1::Boundary_MAX));
static_assert(EndAlike(OnFull::kDrop, v1::OnFull_MAX));
static_assert(EndAlike(SampleUnit::kSteps, v1::SampleUnit_MAX));
static_assert(EndAlike(StackPad::kZero, v1::StackPad_MAX));
static_assert(EndAlike(Reduce::kAdd, v1::Reduce_MAX));

// The result is never destroyed, because other threads may still use it while the process exits.
template <typename Wire>
const Choices& ChoicesOnTheWire(const char* option) {
  static const auto* const kChoices = new Choices(Choices::Of(option, *google::protobuf::GetEnumDescriptor<Wire>()));
  return *kChoices;
}

}  // namespace

std::string WordFor(const google::protobuf::EnumValueDescriptor& value) {
  const size_t prefix = value.type()->value(0)->name().size() - std::string_view("UNSPECIFIED").size();
  return absl::AsciiStrToLower(std::string(value.name()).substr(prefix));
}

Choices Choices::Of(std::string option, const google::protobuf::EnumDescriptor& wire) {
  Choices choices{std::move(option), {}};
  for (int i = 1; i < wire.value_count(); ++i) choices.words.push_back(WordFor(*wire.value(i)));
  return choices;
}

absl::StatusOr<int> Choices::Find(std::string_view word) const {
  const auto found = std::ranges::find(words, word);
  if (found != words.end()) return static_cast<int>(found - words.begin());
  return InvalidArgument("{} must be one of {}, got {}", option, QuoteList(words), Quote(word));
}

const Choices& ChoicesFor(Boundary /*any*/) { return ChoicesOnTheWire<v1::Boundary>("boundary"); }
const Choices& ChoicesFor(SampleUnit /*any*/) { return ChoicesOnTheWire<v1::SampleUnit>("unit"); }
const Choices& ChoicesFor(StackPad /*any*/) { return ChoicesOnTheWire<v1::StackPad>("pad"); }
const Choices& ChoicesFor(Reduce /*any*/) { return ChoicesOnTheWire<v1::Reduce>("reduce"); }

const Choices& ChoicesFor(Role /*any*/) {
  static const auto* const kChoices = new Choices{"a token's role", {"actor", "learner", "admin", "monitor"}};
  return *kChoices;
}

}  // namespace replayring
