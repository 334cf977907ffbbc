#include "core/os/system_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/os/pages.h"

namespace replayring {

int64_t SystemMemory(const std::filesystem::path& root) {
  int64_t memory = int64_t{sysconf(_SC_PHYS_PAGES)} * PageSize();
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));  // id:controllers:path
    if (parts.size() != 3 || !(parts[1].empty() || parts[1] == "memory")) continue;
    const char* const file = parts[1].empty() ? "memory.max" : "memory.limit_in_bytes";
    // An ancestor's limit binds too. In a container only the last one may be visible, as the mount's root.
    for (auto group = std::filesystem::path(parts[2]).relative_path();; group = group.parent_path()) {
      int64_t limit = 0;
      const std::string path = absl::StrCat(root.string(), "/sys/fs/cgroup/", parts[1], "/", group.string(), "/", file);
      if (std::ifstream(path) >> limit) memory = std::min(memory, limit);
      if (group.empty()) break;
    }
  }
  return memory;
}

namespace {

struct ResidentPages {
  ResidentPages() {
    int64_t mapped = 0;
    std::ifstream("/proc/self/statm") >> mapped >> all >> of_files;
  }

  int64_t all = 0;
  int64_t of_files = 0;
};

}  // namespace

int64_t ResidentMemory() { return ResidentPages().all * PageSize(); }

int64_t AnonymousMemory() {
  const ResidentPages pages;
  return (pages.all - pages.of_files) * PageSize();
}

}  // namespace replayring
