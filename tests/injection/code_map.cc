#include "tests/injection/code_map.h"

#include <link.h>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/os/disk.h"

namespace replayring::test {
namespace {

bool IsSafeLibrary(std::string_view path) {
  constexpr std::array kNames = {"/libc.",          "/libpthread",  "/libstdc++", "/libgcc_s", "/libfmt",
                                 "/libabsl_status", "/libabsl_str", "/libgtest",  "/libasan",  "/liblsan"};
  return std::ranges::any_of(kNames, [&](const char* name) { return path.find(name) != std::string_view::npos; });
}

// Returns whether a mangled name is in one of the libraries' namespaces, or in that of the generated messages.
bool IsForeign(std::string_view symbol) {
  constexpr std::array kNamespaces = {"6google", "4grpc", "3tbb", "10replayring2v1"};
  symbol.remove_prefix(std::min(symbol.find_first_not_of("_ZNK"), symbol.size()));
  return std::ranges::any_of(kNamespaces, [&](const char* name) { return symbol.starts_with(name); });
}

template <typename Item>
std::span<const Item> ItemsAt(const std::string& file, size_t offset, size_t count) {
  return {reinterpret_cast<const Item*>(file.data() + offset), count};
}

}  // namespace

CodeMap::CodeMap() {
  FindSafeModules();
  FindForeignFunctions();
  RR_CHECK(!foreign_functions_.empty());  // The executable must not be stripped.
}

void CodeMap::FindSafeModules() {
  std::vector<dl_phdr_info> modules;
  const auto note = [](dl_phdr_info* module, size_t /*size*/, void* list) {
    static_cast<std::vector<dl_phdr_info>*>(list)->push_back(*module);
    return 0;
  };
  dl_iterate_phdr(note, &modules);
  executable_base_ = modules.front().dlpi_addr;
  for (const dl_phdr_info& module : modules) {
    const bool is_executable = &module == &modules.front();
    if (!is_executable && !IsSafeLibrary(module.dlpi_name)) continue;
    for (const auto& segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
      if (segment.p_type != PT_LOAD) continue;
      safe_modules_[module.dlpi_addr + segment.p_vaddr] = segment.p_memsz;
      if (is_executable) executable_[module.dlpi_addr + segment.p_vaddr] = segment.p_memsz;
    }
  }
}

void CodeMap::FindForeignFunctions() {
  const std::string file = ReadWholeFile("/proc/self/exe").value();
  const Elf64_Ehdr& header = ItemsAt<Elf64_Ehdr>(file, 0, 1).front();
  const auto sections = ItemsAt<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_SYMTAB) continue;
    const char* const names = file.data() + sections[section.sh_link].sh_offset;
    for (const Elf64_Sym& symbol : ItemsAt<Elf64_Sym>(file, section.sh_offset, section.sh_size / sizeof(Elf64_Sym))) {
      if (symbol.st_size > 0 && IsForeign(names + symbol.st_name)) {
        foreign_functions_[executable_base_ + symbol.st_value] = symbol.st_size;
      }
    }
  }
}

std::optional<uintptr_t> CodeMap::OffsetInExecutable(uintptr_t address) const {
  return Has(executable_, address) ? std::optional(address - executable_base_) : std::nullopt;
}

bool CodeMap::Has(const Ranges& ranges, uintptr_t address) {
  auto range = ranges.upper_bound(address);
  if (range == ranges.begin()) return false;
  --range;
  return address - range->first < range->second;
}

}  // namespace replayring::test
