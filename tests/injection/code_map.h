#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace replayring::test {

// Says which of the process's code an exception may pass through. That is replayring's own, and that of a few libraries
// such as the standard one. It is not that of gRPC, Protobuf or oneTBB, even where their headers or generated files
// have put it into the executable. The lookups don't allocate.
class CodeMap {
 public:
  CodeMap();

  bool IsSafe(uintptr_t address) const { return Has(safe_modules_, address) && !Has(foreign_functions_, address); }
  // Returns the address as addr2line takes it, if it is in the executable.
  std::optional<uintptr_t> OffsetInExecutable(uintptr_t address) const;

 private:
  using Ranges = std::map<uintptr_t, uintptr_t>;  // Maps the first address of each range to its size.

  static bool Has(const Ranges& ranges, uintptr_t address);
  void FindSafeModules();
  void FindForeignFunctions();

  uintptr_t executable_base_ = 0;
  Ranges executable_;
  Ranges safe_modules_;
  Ranges foreign_functions_;
};

}  // namespace replayring::test
