#include "core/checkpoint/records.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/os/disk.h"

namespace replayring {
namespace {

struct FileStart {
  std::array<char, 8> magic = {'r', 'e', 'p', 'l', 'a', 'y', 'r', 'g'};
  uint32_t version = kCheckpointVersion;
  uint32_t inverse = ~kCheckpointVersion;  // Tells a later version from a damaged one.
};

struct RecordHeader {
  uint64_t kind;
  uint64_t size;
  uint64_t body_sum;
  uint64_t sum;

  // Each header's depends on the one before, so that records cannot be lost, swapped or taken from another file.
  uint64_t Sum(uint64_t chain) const { return XXH3_64bits_withSeed(this, offsetof(RecordHeader, sum), chain); }
};

absl::Status CannotWrite() {
  const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  return {full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kFailedPrecondition, LastError()};
}

// This says nothing of the file's contents, so it must not be taken for damage.
absl::Status CannotRead() { return FailedPrecondition("cannot read it: {}; the file is left as it is", LastError()); }

}  // namespace

absl::Status RecordWriter::Write(RecordKind kind, std::span<const Bytes> parts) {
  if (const FileStart start{.version = version_, .inverse = ~version_}; position_ == 0)
    RR_RETURN_IF_ERROR(Append(std::as_bytes(std::span(&start, 1))));
  RecordHeader header{static_cast<uint64_t>(kind), 0, 0, 0};
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  for (const Bytes part : parts) {
    XXH3_64bits_update(&state, part.data(), part.size());
    header.size += part.size();
  }
  header.body_sum = XXH3_64bits_digest(&state);
  chain_ = header.sum = header.Sum(chain_);
  RR_RETURN_IF_ERROR(Append(std::as_bytes(std::span(&header, 1))));
  for (const Bytes part : parts) RR_RETURN_IF_ERROR(Append(part));
  return WriteBehind();
}

absl::Status RecordWriter::Append(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(file_.get(), bytes.data(), bytes.size()));
    if (count < 0) return CannotWrite();
    position_ += count;
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

// Keeps the disk busy while the next rows are copied, and keeps the file out of the page cache, where it would crowd
// out other things and count against a container's memory.
absl::Status RecordWriter::WriteBehind() {
  constexpr int64_t kWindow = int64_t{32} << 20;
  if (position_ - flushing_ < kWindow) return absl::OkStatus();
  const auto sync = [&](int64_t begin, int64_t end, unsigned how) {
    // It takes the report of a failed write away from fsync, so that error must not be dropped here.
    return begin == end || sync_file_range(file_.get(), begin, end - begin, how) == 0 || IsUnsupported(errno);
  };
  if (!sync(flushing_, position_, SYNC_FILE_RANGE_WRITE) ||
      !sync(flushed_, flushing_, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER)) {
    return CannotWrite();
  }
  if (flushing_ > 0) posix_fadvise(file_.get(), flushed_, flushing_ - flushed_, POSIX_FADV_DONTNEED);
  flushed_ = std::exchange(flushing_, position_);
  return absl::OkStatus();
}

absl::Status RecordWriter::Finish() {
  RR_RETURN_IF_ERROR(Write(RecordKind::kEnd, {}));
  return fsync(file_.get()) == 0 ? absl::OkStatus() : CannotWrite();
}

absl::Status FromLaterRelease(std::string_view what) {
  return FailedPrecondition("it has {}, which this replayring doesn't know; upgrade replayring", what);
}

absl::StatusOr<bool> BeginsLikeCheckpoint(const std::filesystem::path& path) {
  struct stat info{};
  // A file that cannot be looked at just now must not be passed over, or the server would start without it.
  if (stat(path.c_str(), &info) != 0 && errno != ENOENT && errno != ELOOP) return Cannot("read", path);
  if (!S_ISREG(info.st_mode)) return false;
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  decltype(FileStart::magic) magic = {};
  if (!file.valid() || read(file.get(), magic.data(), magic.size()) < 0) return Cannot("read", path);
  return magic == FileStart().magic;
}

RecordReader::RecordReader(const FileDescriptor& file) : file_(file.get()) {
  posix_fadvise(file_, 0, 0, POSIX_FADV_SEQUENTIAL);
}

absl::Status RecordReader::Read(void* to, int64_t bytes) {
  for (auto* next = static_cast<std::byte*>(to); bytes > 0;) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(file_, next, bytes, position_));
    if (count < 0) return CannotRead();
    if (count == 0) return DataLoss("it is cut short");
    position_ += count;
    next += count;
    bytes -= count;
  }
  return absl::OkStatus();
}

absl::Status RecordReader::ReadStart() {
  if (size_ = lseek(file_, 0, SEEK_END); size_ < 0) return CannotRead();
  FileStart start;
  RR_RETURN_IF_ERROR(Read(&start, sizeof(start)));
  if (start.magic != FileStart().magic || start.inverse != ~start.version || start.version == 0) {
    return DataLoss("it doesn't begin like a checkpoint");
  }
  if (start.version > kCheckpointVersion) {
    return FailedPrecondition("it has format version {}, and this replayring reads up to {}; upgrade replayring",
                              start.version, kCheckpointVersion);
  }
  version_ = start.version;
  return absl::OkStatus();
}

absl::StatusOr<Record> RecordReader::Next(BufferPool& pool) {
  if (position_ == 0) RR_RETURN_IF_ERROR(ReadStart());
  const auto damaged = [at = position_] { return DataLoss("the record at byte {} fails its checksum", at); };
  RecordHeader header{};
  RR_RETURN_IF_ERROR(Read(&header, sizeof(header)));
  if (header.sum != header.Sum(std::exchange(chain_, header.sum))) return damaged();
  if (header.size > static_cast<uint64_t>(size_ - position_)) return DataLoss("it is cut short");
  if (header.kind < 1 || header.kind > static_cast<uint64_t>(RecordKind::kEnd)) {
    return FromLaterRelease(fmt::format("a record of kind {}", header.kind));
  }
  const auto size = static_cast<int64_t>(header.size);
  const auto kind = static_cast<RecordKind>(header.kind);
  // The server keeps the memory that weights are read into.
  RR_ASSIGN_OR_RETURN(Buffer memory, kind == RecordKind::kWeights ? pool.AcquireExact(size) : pool.Acquire(size));
  RR_RETURN_IF_ERROR(Read(memory.get(), size));
  if (header.body_sum != XXH3_64bits(memory.get(), size)) return damaged();
  if (kind == RecordKind::kEnd && position_ != size_) return DataLoss("it goes on after its last record");
  const Bytes body(memory.get(), size);
  return Record{kind, std::move(memory), body, version_};
}

}  // namespace replayring
