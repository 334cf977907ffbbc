// Bytes on the shared-memory socket: requests to a server, and answers to a client.
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/status.h"
#include "core/os/shared_memory.h"
#include "server/shm/shm_session.h"
#include "tests/fuzz/fixture.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/requests.h"
#include "wire/codec.h"

namespace replayring::fuzz {
namespace {

// A part of any other kind goes to the server as it is.
constexpr uint8_t kRequest = 0;        // It gets its length put before it.
constexpr uint8_t kSharedAnswer = 64;  // Or above: plus the index of the query that it answers.

constexpr int64_t kSlotBytes = 1024;

std::string Framed(const std::string& message) {
  const auto length = static_cast<uint32_t>(message.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + message;
}

// Has a server answer `bytes`, whose sender hangs up so that nothing waits. Returns the answers.
std::vector<v1::ShmResponse> Converse(const std::string& bytes) {
  const Service service{FilledDatabase(), std::make_shared<Admission>(1)};
  const std::string sent = WithTableId(bytes, *service.database);
  std::array<int, 2> ends{};
  RR_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  RR_CHECK(send(ends[0], sent.data(), sent.size(), MSG_DONTWAIT) >= 0 && shutdown(ends[0], SHUT_WR) == 0);
  ShmSocket client{FileDescriptor(ends[0])};
  // Only a client that leaves its answers unread makes this end wait.
  ShmSocket server(FileDescriptor(ends[1]), [] { return absl::CancelledError(); });
  ServeShmConnection(service, server);
  server.Shutdown();

  v1::ShmHello hello;
  RR_CHECK(client.Read(hello).ok() && hello.run_id() == service.database->run_id());
  std::vector<v1::ShmResponse> answers;
  for (v1::ShmResponse answer;; answers.push_back(answer)) {
    const absl::Status status = client.Read(answer);
    RR_CHECK(status.ok() || absl::IsUnavailable(status));
    if (!status.ok()) return answers;
    RR_CHECK(answer.slot_bytes() == 0 || SharedMapping::Open(client.TakeAttached(), answer.slot_bytes()).ok());
  }
}

bool ReceiveShared(const Part& part) {
  static const std::vector<v1::Query> kQueries = Queries();
  v1::ShmResponse answer;
  if (!answer.ParseFromString(part.body)) return false;
  const WholePayload slot{AllocateExactly(kSlotBytes).value(), kSlotBytes};
  std::fill_n(slot.buffer.get(), slot.size, std::byte{1});
  absl::StatusOr<BatchData> batch =
      DecodeSharedBatch(answer, slot, DecodeQuery(kQueries[(part.kind - kSharedAnswer) % kQueries.size()]).value());
  if (batch.ok()) ReadAll(*batch);
  return batch.ok();
}

bool RunShm(std::string_view input) {
  std::string bytes;
  size_t requests = 0;
  bool accepted = true;
  for (const Part& part : Split(input)) {
    if (part.kind >= kSharedAnswer) {
      accepted &= ReceiveShared(part);
    } else {
      bytes += part.kind == kRequest ? Framed(part.body) : part.body;
      ++requests;
    }
  }
  if (requests == 0) return accepted;
  const std::vector<v1::ShmResponse> answers = Converse(bytes);
  for (const v1::ShmResponse& answer : answers) accepted &= answer.code() == 0;
  return accepted && answers.size() == requests;
}

std::vector<std::string> ShmSeeds() {
  std::vector<std::string> seeds;
  uint8_t kind = kSharedAnswer;
  for (const v1::Query& query : Queries()) {
    const uint8_t answer_kind = kind++;
    if (query.table() == "fifo") continue;  // A queue gives nothing to a client that has hung up.
    v1::ShmRequest request;
    *request.mutable_query() = query;
    request.add_released(1);
    request.set_token("token");
    const std::string message = request.SerializeAsString();
    seeds.push_back(Join({{kRequest, message}}));
    seeds.push_back(Join({{kRequest + 1, Framed(message)}}));
    seeds.push_back(Join({{answer_kind, Converse(Framed(message)).at(0).SerializeAsString()}}));
  }
  for (const v1::UpdateRequest& update : Updates()) {
    v1::ShmRequest request;
    *request.mutable_update() = update;
    seeds.push_back(Join({{kRequest, request.SerializeAsString()}}) + seeds[0]);
  }
  return seeds;
}

}  // namespace

Target ShmTarget() { return {"shm", RunShm, ShmSeeds, MutateMessage}; }

}  // namespace replayring::fuzz
