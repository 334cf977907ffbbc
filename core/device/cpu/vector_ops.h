// Element-wise loops for which vector instructions, chosen at run time, beat the compiler's portable code.
// `./run bench vector-ops` measures each against that code. No pointer needs any alignment.
#pragma once

#include <cstddef>
#include <cstdint>

namespace replayring {

// out[i] = first + i
void FillSteps(int64_t first, int64_t count, int64_t* out);

// Each rounds to nearest, ties to even.
void Float32ToFloat16(const std::byte* in, int64_t count, std::byte* out);
void Float32ToBFloat16(const std::byte* in, int64_t count, std::byte* out);
void Float16ToFloat32(const std::byte* in, int64_t count, std::byte* out);
void UInt8ToFloat32(const std::byte* in, int64_t count, std::byte* out);

}  // namespace replayring
