// The framing of payloads, against protobuf's own parser and against damaged bytes.
#include "wire/codec.h"

#include "core/base/random.h"
#include "tests/support/support.h"
#include "wire/grpc_frame.h"

namespace replayring::test {
namespace {

// As gRPC delivers it: in fragments that end anywhere.
grpc::ByteBuffer Fragment(const std::string& bytes, Random& random) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += slices.back().size())
    slices.emplace_back(bytes.substr(at, 1 + random.Below(40)));
  return {slices.data(), slices.size()};
}

std::string Join(const Payload& payload) {
  std::string bytes(payload.size(), '\0');
  payload.CopyTo(reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

// An append of three rows to a CountingTable, as it goes on the wire.
std::string EncodedAppend() {
  const std::vector<int32_t> envs = {0, 1};
  const std::vector<int32_t> lengths = {2, 1};
  v1::AppendRequest request;
  Payload payload;
  request.set_writer_id(7);
  request.set_sequence(1);
  EncodeSteps({envs, lengths, Own<uint8_t>({0, 4, 0}, {3}), {{"k", Own<int64_t>({5, 6, 7}, {3})}}}, request, payload);
  grpc::Slice whole;
  EXPECT_TRUE(EncodeFrame(&request, payload).DumpToSingleSlice(&whole).ok());
  return {whole.begin(), whole.end()};
}

TEST(CodecTest, AFrameIsOrdinaryProtobufInAnyFragmentsAndFieldOrder) {
  v1::AppendRequest stock;
  ASSERT_TRUE(stock.ParseFromString(EncodedAppend()));
  ASSERT_EQ(stock.payload().size(), 64 + 3);
  v1::AppendRequest trailer;
  trailer.set_table("after the payload");

  Random random(1);
  for (int i = 0; i < 50; ++i) {
    grpc::ByteBuffer frame = Fragment(EncodedAppend() + trailer.SerializeAsString(), random);
    v1::AppendRequest header;
    Payload payload;
    Ok(DecodeFrame(frame, &header, payload));
    EXPECT_EQ(Join(payload), stock.payload());
    EXPECT_EQ(std::tuple(header.table(), header.writer_id(), header.payload()), std::tuple("after the payload", 7, ""));
  }
}

TEST(CodecTest, ADamagedAppendIsStoredWholeOrRefused) {
  const auto database = Ok(Database::Create({.executor = std::make_shared<PlainThreads>(1)}));
  Ok(database->CreateTable(CountingTable(2, 4)));
  const auto store = Ok(database->Find("t"));
  Ok(store->OpenLease({.writer_id = 7, .count = 2, .expires = false}));
  const std::string original = EncodedAppend();
  Random random(2);
  uint64_t stored = 0;
  constexpr uint64_t kAttempts = 5000;
  for (uint64_t i = 0; i < kAttempts; ++i) {
    std::string bytes = original;
    for (uint64_t n = random.Below(3); n-- > 0;) bytes[random.Below(bytes.size())] = static_cast<char>(random.Next());
    if (random.Below(8) == 0) bytes.resize(1 + random.Below(bytes.size()));
    grpc::ByteBuffer frame = Fragment(bytes, random);
    v1::AppendRequest header;
    Payload payload;
    if (!DecodeFrame(frame, &header, payload).ok()) continue;
    // Of the exact size, so that AddressSanitizer sees a read past its end.
    const auto memory = std::make_shared<std::byte[]>(payload.size());
    payload.CopyTo(memory.get());
    const absl::StatusOr<Steps> steps = DecodeSteps(header, {Buffer(memory, memory.get()), payload.size()});
    Wait wait(0);
    if (steps.ok() && store->Append(7, stored + 1, *steps, wait).ok()) ++stored;
    ASSERT_EQ(store->Info().appended, 3 * stored);
  }
  EXPECT_GT(stored, kAttempts / 5);
  EXPECT_LT(stored, kAttempts * 4 / 5);
}

}  // namespace
}  // namespace replayring::test
