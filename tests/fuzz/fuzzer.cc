// libFuzzer's entry points. It ignores our flags: --target=NAME, and --seeds=FOLDER to write the seeds there first.
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>

#include "absl/log/globals.h"
#include "core/base/status.h"
#include "tests/fuzz/input.h"

namespace {

using replayring::fuzz::Target;

std::optional<Target> target;

std::string_view TextOf(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }

std::string FlagValue(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return std::string(argument.substr(prefix.size()));
  }
  return "";
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);  // Protobuf logs every string that is not UTF-8.
  const std::span arguments(*argv, *argc);
  for (const Target& known : replayring::fuzz::Targets()) {
    if (known.name == FlagValue(arguments, "--target=")) target = known;
  }
  if (!target) {
    std::fputs("fuzzer: the targets are wire, shm and checkpoint; give one as --target=NAME\n", stderr);
    std::exit(2);
  }
  if (const std::filesystem::path folder = FlagValue(arguments, "--seeds="); !folder.empty()) {
    std::filesystem::create_directories(folder);
    int number = 0;
    for (const std::string& seed : target->seeds()) std::ofstream(folder / fmt::format("seed-{}", ++number)) << seed;
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->run(TextOf(data, size));
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  static const std::vector<std::string> kSeeds = target->seeds();
  replayring::Random random(seed);
  if (random.Below(3) == 0) return LLVMFuzzerMutate(data, size, most);
  const std::string& other = kSeeds[random.Below(kSeeds.size())];
  return Mutate(*target, TextOf(data, size), other, random).copy(reinterpret_cast<char*>(data), most);
}
}
#pragma GCC visibility pop
