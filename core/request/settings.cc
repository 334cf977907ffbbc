#include "core/request/settings.h"

#include "core/base/text.h"
#include "core/request/member_codec.h"
#include "core/request/schema.h"
#include "core/request/table_members.h"

namespace replayring {
namespace {

// Protobuf builds its descriptors when they are first used, and might not recover from running out of memory halfway.
// So they are built as the program starts, and not during a request.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const google::protobuf::Descriptor* const kTableDescriptor = v1::Table::descriptor();

// Searches the members of `Value`, and of the structs within it. `message` describes `Value`, or is null for a scalar.
template <typename Value>
bool Requires(const google::protobuf::Descriptor* message, const google::protobuf::FieldDescriptor& setting) {
  if constexpr (OptionalLike<Value>) {
    return Requires<std::remove_cvref_t<decltype(*std::declval<Value>())>>(message, setting);
  } else if constexpr (std::ranges::range<Value>) {
    return Requires<std::ranges::range_value_t<Value>>(message, setting);
  } else if constexpr (std::is_class_v<Value>) {
    bool found = false;
    ForEachMember(Type<Value>(), [&]<typename Bound>(Bound member) {
      const google::protobuf::FieldDescriptor* const field = message->FindFieldByName(std::string(member.name));
      using Part = std::remove_cvref_t<decltype(member.in(std::declval<Value&>()))>;
      found |=
          field == &setting ? Bound::kRole == MemberRole::kRequired : Requires<Part>(field->message_type(), setting);
    });
    return found;
  } else {
    return false;
  }
}

}  // namespace

void EncodeTable(const Table& table, v1::Table& message) { EncodeMembers(table, message); }

absl::StatusOr<Table> DecodeTable(const v1::Table& message) {
  for (const v1::Sampler& sampler : message.samplers()) {
    if (sampler.kind_case() != v1::Sampler::KIND_NOT_SET) continue;
    return InvalidArgument("sampler {} needs a kind, such as `prioritized` or `queue`", Quote(sampler.name()));
  }
  Table table;
  if (const absl::Status status = DecodeMembers(message, table); !status.ok()) return Within(Label(table), status);
  RR_RETURN_IF_ERROR(table.Validate());
  return table;
}

bool IsRequired(const google::protobuf::FieldDescriptor& setting) { return Requires<Table>(kTableDescriptor, setting); }

}  // namespace replayring
