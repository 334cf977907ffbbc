// Bytes as gRPC messages: requests to every method, and batches to a client.
#include <algorithm>
#include <deque>

#include "core/base/status.h"
#include "server/service.h"
#include "tests/fuzz/fixture.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/requests.h"
#include "wire/codec.h"
#include "wire/grpc_frame.h"

namespace replayring::fuzz {
namespace {

// A part of a lower kind begins a call of that method.
constexpr uint8_t kAnswer = 64;  // Plus the index of the query that it answers.
constexpr uint8_t kMore = 128;   // A further message of the same call.

// Its client is gone as soon as the server would wait. A queue also asks before it gives anything away.
class MemoryCall final : public IncomingCall {
 public:
  explicit MemoryCall(std::deque<std::string> incoming)
      : incoming_(std::move(incoming)), patient_(incoming_.front().find("fifo") != std::string::npos) {}

  absl::Status Write(const Header* header, const Payload& payload) override {
    std::vector<grpc::Slice> slices;
    RR_CHECK(EncodeFrame(header, payload).Dump(&slices).ok());
    last_written_.clear();
    for (const grpc::Slice& slice : slices)
      last_written_.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
    return absl::OkStatus();
  }

  absl::Status Read(Header* header, Payload& payload) override {
    if (incoming_.empty()) return absl::OutOfRangeError("");
    const std::string& bytes = incoming_.front();
    const size_t cut = bytes.size() / 3;
    const std::array slices = {grpc::Slice(bytes.substr(0, cut)), grpc::Slice(bytes.substr(cut))};
    incoming_.pop_front();
    grpc::ByteBuffer frame(slices.data(), slices.size());
    return DecodeFrame(frame, header, payload);
  }

  bool cancelled() const override { return !std::exchange(patient_, false); }
  std::string_view token() const override { return {}; }
  const std::string& last_written() const { return last_written_; }

 private:
  std::deque<std::string> incoming_;
  mutable bool patient_;
  std::string last_written_;
};

uint8_t KindOf(std::string_view method) {
  return std::ranges::find(ServiceMethods(), method, &Method::name) - ServiceMethods().begin();
}

absl::Status ReceiveBatch(MemoryCall& call, size_t index) {
  static const std::vector<v1::Query> kQueries = Queries();
  v1::StreamSampleResponse response;
  Payload first;
  RR_RETURN_IF_ERROR(call.Read(&response, first));
  RR_ASSIGN_OR_RETURN(const WholePayload payload,
                      ReadRemainder(call, std::move(first), response.payload_size(), AllocateExactly));
  RR_ASSIGN_OR_RETURN(BatchData batch,
                      DecodeBatch(response.batch(), payload, DecodeQuery(kQueries[index % kQueries.size()]).value()));
  ReadAll(std::move(batch));
  return absl::OkStatus();
}

bool RunWire(std::string_view input) {
  const Service service{FilledDatabase(), std::make_shared<Admission>(2)};
  const std::vector<Part> parts = Split(WithTableId(input, *service.database));
  bool accepted = true;
  bool changed = false;
  for (auto part = parts.begin(); part != parts.end();) {
    const uint8_t kind = part->kind % kMore;
    std::deque<std::string> messages = {part->body};
    for (++part; part != parts.end() && part->kind >= kMore; ++part) messages.push_back(part->body);
    MemoryCall call(std::move(messages));
    const Method& method = ServiceMethods()[kind % ServiceMethods().size()];
    const absl::Status status = kind >= kAnswer ? ReceiveBatch(call, kind - kAnswer) : ServeCall(service, method, call);
    changed |= kind < kAnswer && status.ok() && !method.name.ends_with("Sample");
    // This server keeps no checkpoints.
    accepted &= status.ok() || (method.name == "Checkpoint" && absl::IsFailedPrecondition(status));
  }
  if (!changed) return accepted;
  const std::vector<std::string> names = service.database->TableNames().value();
  for (const std::string& name : names) SampleAll(*service.database->Find(name).value());
  return accepted;
}

std::vector<std::string> WireSeeds() {
  std::vector<std::string> seeds;
  std::vector<bool> called(ServiceMethods().size());
  for (const std::vector<Call>& calls : Conversations()) {
    std::vector<Part> parts;
    for (const Call& call : calls) {
      uint8_t kind = KindOf(call.method);
      called.at(kind) = true;
      for (const std::string& message : call.messages) parts.push_back({std::exchange(kind, kMore), message});
    }
    seeds.push_back(Join(parts));
  }
  RR_CHECK(std::ranges::count(called, false) == 0);

  uint8_t kind = kAnswer;
  for (const v1::Query& query : Queries()) {
    v1::StreamSampleRequest request;
    *request.mutable_query() = query;
    MemoryCall call({request.SerializeAsString()});
    const Service service{FilledDatabase(), std::make_shared<Admission>(1)};
    ServeCall(service, ServiceMethods()[KindOf("StreamSample")], call).IgnoreError();  // The test of the seeds tells.
    seeds.push_back(Join({{kind++, call.last_written()}}));
  }
  return seeds;
}

}  // namespace

Target WireTarget() { return {"wire", RunWire, WireSeeds, MutateMessage}; }

}  // namespace replayring::fuzz
