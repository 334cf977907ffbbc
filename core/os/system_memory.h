#pragma once

#include <cstdint>
#include <filesystem>

namespace replayring {

// The most memory that this process can have: the machine's, or the lowest limit of its cgroups (v1 or v2) if that
// is less. `root` is where /proc and /sys are found.
int64_t SystemMemory(const std::filesystem::path& root = "/");

// What this process has in RAM, or 0 without /proc.
int64_t ResidentMemory();
// The part of that which is not files, such as its code, that the kernel could drop and read again.
int64_t AnonymousMemory();

}  // namespace replayring
