// What a reader does with a file that a later release has added to.
#include "core/checkpoint/format2.h"
#include "replayring/v1/checkpoint.pb.h"
#include "tests/support/support.h"

namespace replayring::test {
namespace {

absl::Status DecodeRowsWith(const v1::RowsHeader& header) {
  const std::string bytes = header.SerializeAsString();
  const uint64_t size = bytes.size();
  const std::string body = std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + bytes + "12345678f";
  return format2::DecodeRows({RecordKind::kRows, nullptr, std::as_bytes(std::span(body)), 2}, CountingTable(1, 1))
      .status();
}

TEST(FormatTest, ASectionThatIsMissingIsDamageAndAnUnknownOneAsksForAnUpgrade) {
  v1::RowsHeader header;
  header.add_envs(0);
  header.add_lengths(1);
  v1::Section& values = *header.add_sections();
  values.set_field(0);
  values.set_size(8);
  v1::Section& flags = *header.add_sections();
  flags.set_size(1);
  EXPECT_THAT(DecodeRowsWith(header), Fails(absl::StatusCode::kDataLoss, "not valid"));
  flags.set_flags(true);
  Ok(DecodeRowsWith(header));
  v1::Section::GetReflection()->MutableUnknownFields(&values)->AddVarint(100, 1);
  EXPECT_THAT(DecodeRowsWith(header), Fails(absl::StatusCode::kFailedPrecondition, "upgrade replayring"));
}

}  // namespace
}  // namespace replayring::test
