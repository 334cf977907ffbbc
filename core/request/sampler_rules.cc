#include "core/request/sampler_rules.h"

#include <algorithm>
#include <cmath>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

absl::Status CheckSampler(const Sampler& sampler, int64_t capacity) {
  RR_RETURN_IF_ERROR(CheckOwnSettings(sampler));
  const SamplerTraits traits = TraitsOf(sampler);
  const StartRule& rule = traits.starts;
  RR_RETURN_IF_ERROR(CheckRange("length", rule.length, 1, kMaxRows));
  RR_RETURN_IF_ERROR(CheckRange("period", rule.period, 1, kMaxRows));
  RR_RETURN_IF_ERROR(CheckRange("history", rule.history, 0, kMaxFrames - 1));
  if (traits.is_queue && rule.length + rule.history > capacity) {
    return InvalidArgument("a queue needs a capacity of length plus history, {}, but the table's is {}",
                           rule.length + rule.history, capacity);
  }
  if (rule.boundary == Boundary::kPad ? rule.transitions && capacity < 2 : rule.length > capacity) {
    return InvalidArgument("a capacity of {} is too small for it", capacity);
  }
  return absl::OkStatus();
}

std::vector<std::string> SamplerNames(const Table& table) {
  std::vector<std::string> names;
  std::ranges::transform(table.samplers, std::back_inserter(names), &Sampler::name);
  return names;
}

}  // namespace

absl::Status CheckSamplers(const Table& table) {
  RR_RETURN_IF_ERROR(CheckRange("the number of samplers", std::ssize(table.samplers), 0, kMaxSamplers));
  for (const Sampler& sampler : table.samplers) {
    RR_RETURN_IF_ERROR(CheckName("sampler", sampler.name));
    if (std::ranges::count(table.samplers, sampler.name, &Sampler::name) > 1) {
      return InvalidArgument("sampler {} is given twice", Quote(sampler.name));
    }
    RR_RETURN_IF_ERROR(Within("sampler " + Quote(sampler.name), CheckSampler(sampler, table.capacity)));
  }
  if (!table.limiter) return absl::OkStatus();
  if (!std::isfinite(table.limiter->ratio) || table.limiter->ratio <= 0) {
    return InvalidArgument("the limiter's ratio must be a number above 0, got {}", table.limiter->ratio);
  }
  if (!std::isfinite(table.limiter->tolerance) || table.limiter->tolerance < 0) {
    return InvalidArgument("the limiter's tolerance must be a number from 0 up, got {}", table.limiter->tolerance);
  }
  return absl::OkStatus();
}

std::string Label(const Table& table, const Sampler& sampler) {
  return Label(table) + ", sampler " + Quote(sampler.name);
}

absl::StatusOr<size_t> FindSampler(const Table& table, std::string_view name) {
  const auto found = std::ranges::find(table.samplers, name, &Sampler::name);
  if (found != table.samplers.end()) return found - table.samplers.begin();
  return InvalidArgument("{}: no sampler {}; the table has {}", Label(table), Quote(name),
                         QuoteList(SamplerNames(table)));
}

absl::StatusOr<size_t> FindPrioritized(const Table& table, std::string_view name) {
  if (name.empty()) {
    const auto count = std::ranges::count_if(table.samplers, IsPrioritized);
    if (count == 1) return std::ranges::find_if(table.samplers, IsPrioritized) - table.samplers.begin();
    return InvalidArgument("{}: {}", Label(table),
                           count == 0 ? "has no prioritized sampler" : "name the sampler that the priorities are for");
  }
  RR_ASSIGN_OR_RETURN(const size_t index, FindSampler(table, name));
  if (IsPrioritized(table.samplers[index])) return index;
  return InvalidArgument("{}: a queue has no priorities", Label(table, table.samplers[index]));
}

absl::Status CheckPriority(double priority) {
  if (std::isfinite(priority) && priority >= 0) return absl::OkStatus();
  return InvalidArgument("a priority must be finite and not negative, got {}", priority);
}

bool PacesWriters(const Table& table) { return table.limiter || std::ranges::any_of(table.samplers, IsBlockingQueue); }

bool MayOverwriteOwnSlices(const Table& table, int64_t rows) {
  return std::ranges::any_of(table.samplers, [&](const Sampler& sampler) {
    const SamplerTraits traits = TraitsOf(sampler);
    return traits.blocks_appends && traits.starts.history + traits.starts.length - 1 + rows > table.capacity;
  });
}

}  // namespace replayring
