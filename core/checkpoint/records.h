// A checkpoint file as a sequence of checksummed records. docs/checkpoint-format.md describes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "absl/status/statusor.h"
#include "core/memory/buffer_pool.h"
#include "core/os/file_descriptor.h"

namespace replayring {

using Bytes = std::span<const std::byte>;

inline constexpr uint32_t kCheckpointVersion = 2;

enum class RecordKind : uint8_t { kWeights = 1, kTable, kRows, kEnd };

class RecordWriter {
 public:
  // The file is empty, and outlives the writer.
  explicit RecordWriter(const FileDescriptor& file, uint32_t version = kCheckpointVersion)
      : file_(file), version_(version) {}

  absl::Status Write(RecordKind kind, std::span<const Bytes> parts);
  // Writes the last record, and returns once all is on the disk.
  absl::Status Finish();

  int64_t position() const { return position_; }

 private:
  absl::Status Append(Bytes bytes);
  absl::Status WriteBehind();

  const FileDescriptor& file_;
  const uint32_t version_;
  int64_t position_ = 0;
  int64_t flushing_ = 0;  // What comes before it has been handed to the disk.
  int64_t flushed_ = 0;
  uint64_t chain_ = 0;
};

struct Record {
  RecordKind kind;
  Buffer memory;
  Bytes body;
  uint32_t version;  // Of the file's format.
};

// The error for a file that is whole, but has something that only a later release understands.
absl::Status FromLaterRelease(std::string_view what);

// Whether a file has the first bytes of a checkpoint, of any version.
absl::StatusOr<bool> BeginsLikeCheckpoint(const std::filesystem::path& path);

// Damage of any kind is DataLoss. A failed read, or a later version of the format, is FailedPrecondition. A copy
// goes on from the same place by itself.
class RecordReader {
 public:
  explicit RecordReader(const FileDescriptor& file);

  // kEnd comes only at the end of the file.
  absl::StatusOr<Record> Next(BufferPool& pool);

  int64_t position() const { return position_; }

 private:
  absl::Status ReadStart();
  absl::Status Read(void* to, int64_t bytes);

  int file_;
  uint32_t version_ = 0;
  int64_t size_ = 0;
  int64_t position_ = 0;
  uint64_t chain_ = 0;
};

}  // namespace replayring
