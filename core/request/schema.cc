#include "core/request/schema.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/sampler_rules.h"

namespace replayring {
namespace {

bool IsWithin(std::string_view leaf, std::string_view group) {
  return leaf.starts_with(group) && (leaf.size() == group.size() || leaf[group.size()] == '/');
}

absl::Status UnknownField(const Table& table, std::string_view name) {
  std::vector<std::string> names;
  names.reserve(table.fields.size());
  for (const Field& field : table.fields) names.push_back(field.name);
  return InvalidArgument("{}: no such field; the table has {}", Label(table, name), QuoteList(names));
}

absl::Status CheckTableContents(const Table& table) {
  RR_RETURN_IF_ERROR(CheckRange("the number of fields", std::ssize(table.fields), 1, kMaxFields));
  std::vector<std::string_view> names;
  names.reserve(table.fields.size());
  for (const Field& field : table.fields) {
    if (std::ssize(field.shape) > kMaxRank || std::ranges::any_of(field.shape, [](int64_t dim) { return dim < 1; })) {
      return InvalidArgument("field {} must have at most {} axes, each of size 1 or more, got {}", Quote(field.name),
                             kMaxRank, FormatType(field.dtype, field.shape));
    }
    names.emplace_back(field.name);
  }
  RR_RETURN_IF_ERROR(CheckLeafNames("field", std::move(names)));
  RR_RETURN_IF_ERROR(CheckRange("num_envs", table.num_envs, 1, kMaxEnvs));
  RR_RETURN_IF_ERROR(CheckRange("capacity", table.capacity, 1, kMaxRows));
  if (table.min_steps < 0 || table.min_steps > table.num_envs * table.capacity) {
    return InvalidArgument("min_steps must be from 0 to {} (num_envs times capacity), got {}",
                           table.num_envs * table.capacity, table.min_steps);
  }
  if (table.device != "cpu" && !GpuIndex(table)) {
    return InvalidArgument(R"(device must be "cpu", or a GPU such as "cuda:0", got {})", Quote(table.device));
  }
  return CheckSamplers(table);
}

}  // namespace

absl::Status Table::Validate() const {
  RR_RETURN_IF_ERROR(CheckName("table", name));
  return Within(Label(*this), CheckTableContents(*this));
}

absl::Status CheckRange(std::string_view name, int64_t value, int64_t lowest, int64_t highest) {
  if (value >= lowest && value <= highest) return absl::OkStatus();
  return InvalidArgument("{} must be from {} to {}, got {}", name, lowest, highest, value);
}

absl::Status CheckName(std::string_view kind, std::string_view name) {
  if (name.empty() || std::ssize(name) > kMaxNameBytes || !IsPrintable(name)) {
    return InvalidArgument("{} name must be 1 to {} bytes of UTF-8 text without control characters, got {}", kind,
                           kMaxNameBytes, Quote(name));
  }
  return absl::OkStatus();
}

absl::Status CheckLeafNames(std::string_view kind, std::vector<std::string_view> names) {
  std::ranges::sort(names);
  if (const auto twin = std::ranges::adjacent_find(names); twin != names.end()) {
    return InvalidArgument("{} {} is given twice", kind, Quote(*twin));
  }
  for (const std::string_view name : names) {
    RR_RETURN_IF_ERROR(CheckName(kind, name));
    if (name.starts_with('/') || name.ends_with('/') || name.find("//") != std::string_view::npos) {
      return InvalidArgument("{} {} has an empty part; \"/\" separates nested names", kind, Quote(name));
    }
    for (size_t end = name.find('/'); end != std::string_view::npos; end = name.find('/', end + 1)) {
      if (std::ranges::binary_search(names, name.substr(0, end))) {
        return InvalidArgument("{} {} cannot also be the group of {}", kind, Quote(name.substr(0, end)), Quote(name));
      }
    }
  }
  return absl::OkStatus();
}

std::optional<int> GpuIndex(const Table& table) {
  constexpr std::string_view kPrefix = "cuda:";
  if (table.device == "cuda") return 0;
  if (!table.device.starts_with(kPrefix)) return std::nullopt;
  uint8_t index = 0;
  const char* const end = table.device.data() + table.device.size();
  const std::from_chars_result parsed = std::from_chars(table.device.data() + kPrefix.size(), end, index);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional<int>(index) : std::nullopt;
}

int64_t RowBytes(const Field& field) { return SizeProduct(DTypeSize(field.dtype), field.shape); }

int64_t RowBytes(const Table& table) {
  int64_t bytes = 0;
  for (const Field& field : table.fields) bytes = SizeSum(bytes, RowBytes(field));
  return bytes;
}

std::string Label(const Table& table) { return "table " + Quote(table.name); }

std::string Label(const Table& table, std::string_view field) { return Label(table) + ", field " + Quote(field); }

absl::StatusOr<size_t> FindField(const Table& table, std::string_view name, size_t hint) {
  if (hint < table.fields.size() && table.fields[hint].name == name) return hint;
  const auto field = std::ranges::find(table.fields, name, &Field::name);
  if (field == table.fields.end()) return UnknownField(table, name);
  return field - table.fields.begin();
}

absl::StatusOr<std::vector<const Array*>> MatchFields(const Table& table, const Arrays& arrays) {
  std::vector<const Array*> matched(table.fields.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const auto& [name, array] = arrays.item(i);
    RR_ASSIGN_OR_RETURN(const size_t field, FindField(table, name, i));
    if (matched[field] != nullptr) return InvalidArgument("{}: given twice", Label(table, name));
    matched[field] = &array;
  }
  return matched;
}

absl::StatusOr<std::vector<size_t>> SelectFields(const Table& table, std::span<const std::string> names) {
  std::vector<size_t> selected;
  if (names.empty()) {
    selected.resize(table.fields.size());
    std::iota(selected.begin(), selected.end(), 0);
    return selected;
  }
  std::vector<bool> taken(table.fields.size());
  for (const std::string& name : names) {
    bool known = false;
    for (size_t i = 0; i < table.fields.size(); ++i) {
      if (!IsWithin(table.fields[i].name, name)) continue;
      known = true;
      if (!taken[i]) selected.push_back(i);
      taken[i] = true;
    }
    if (!known) return UnknownField(table, name);
  }
  return selected;
}

}  // namespace replayring
