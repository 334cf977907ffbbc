#pragma once

#include <dirent.h>

#include <cstdlib>

#include "absl/functional/function_ref.h"

namespace replayring {

// Visits the number of each of the process's file descriptors. It is how to find sockets that a library keeps to
// itself.
inline void ForEachOpenDescriptor(absl::FunctionRef<void(int)> visit) {
  DIR* const folder = opendir("/proc/self/fd");
  if (folder == nullptr) return;
  while (const dirent* entry = readdir(folder)) {  // NOLINT(concurrency-mt-unsafe): the stream is this call's own.
    if (entry->d_name[0] != '.') visit(static_cast<int>(std::strtol(entry->d_name, nullptr, 10)));
  }
  closedir(folder);
}

}  // namespace replayring
