#include "core/request/settings.h"

namespace replayring {
namespace {

static_assert(v1::D_TYPE_BOOL == static_cast<int>(DType::kBool) + 1 && v1::DType_MAX == kNumDTypes);
static_assert(v1::BOUNDARY_PAD == static_cast<int>(Boundary::kPad) + 1);
static_assert(v1::ON_FULL_DROP == static_cast<int>(OnFull::kDrop) + 1);
static_assert(v1::SAMPLE_UNIT_STEPS == static_cast<int>(SampleUnit::kSteps) + 1);

void EncodeSampler(const Sampler& sampler, v1::Sampler& message) {
  message.set_name(sampler.name);
  if (const auto* queue = std::get_if<Queue>(&sampler.kind)) {
    v1::Queue& out = *message.mutable_queue();
    out.set_length(queue->length);
    out.set_period(queue->period);
    out.set_boundary(EncodeEnum<v1::Boundary>(queue->boundary));
    out.set_history(queue->history);
    out.set_on_full(EncodeEnum<v1::OnFull>(queue->on_full));
    return;
  }
  const auto& prioritized = std::get<Prioritized>(sampler.kind);
  v1::Prioritized& out = *message.mutable_prioritized();
  if (prioritized.length) out.set_length(*prioritized.length);
  if (prioritized.n_step) out.set_n_step(*prioritized.n_step);
  out.set_boundary(EncodeEnum<v1::Boundary>(prioritized.boundary));
  out.set_period(prioritized.period);
  out.set_history(prioritized.history);
  out.set_alpha(prioritized.alpha);
}

absl::StatusOr<Sampler> DecodeSampler(const v1::Sampler& message) {
  if (message.has_queue()) {
    const v1::Queue& in = message.queue();
    Queue queue{.length = in.length(), .period = in.period(), .history = in.history()};
    RR_ASSIGN_OR_RETURN(queue.boundary, DecodeEnum(in.boundary(), queue.boundary, Boundary::kPad));
    RR_ASSIGN_OR_RETURN(queue.on_full, DecodeEnum(in.on_full(), queue.on_full, OnFull::kDrop));
    return Sampler{message.name(), queue};
  }
  if (!message.has_prioritized()) return InvalidArgument("a sampler needs either `prioritized` or `queue`");
  const v1::Prioritized& in = message.prioritized();
  Prioritized prioritized{.history = in.history()};
  if (in.has_length()) prioritized.length = in.length();
  if (in.has_n_step()) prioritized.n_step = in.n_step();
  if (in.has_period()) prioritized.period = in.period();
  if (in.has_alpha()) prioritized.alpha = in.alpha();
  RR_ASSIGN_OR_RETURN(prioritized.boundary, DecodeEnum(in.boundary(), prioritized.boundary, Boundary::kPad));
  return Sampler{message.name(), prioritized};
}

}  // namespace

void EncodeFields(const std::vector<Field>& fields, FieldMessages& messages) {
  for (const Field& field : fields) EncodeField(field.name, field.dtype, field.shape, *messages.Add());
}

absl::StatusOr<std::vector<Field>> DecodeFields(const FieldMessages& messages) {
  std::vector<Field> fields(messages.size());
  for (int i = 0; i < messages.size(); ++i) {
    RR_ASSIGN_OR_RETURN(fields[i], DecodeField(messages[i]));
  }
  return fields;
}

void EncodeTable(const Table& table, v1::Table& message) {
  message.set_name(table.name);
  EncodeFields(table.fields, *message.mutable_fields());
  message.set_num_envs(table.num_envs);
  message.set_capacity(table.capacity);
  message.set_device(table.device);
  message.set_min_steps(table.min_steps);
  for (const Sampler& sampler : table.samplers) EncodeSampler(sampler, *message.add_samplers());
  if (!table.limiter) return;
  message.mutable_limiter()->set_ratio(table.limiter->ratio);
  message.mutable_limiter()->set_unit(EncodeEnum<v1::SampleUnit>(table.limiter->unit));
  message.mutable_limiter()->set_tolerance(table.limiter->tolerance);
}

absl::StatusOr<Table> DecodeTable(const v1::Table& message) {
  RR_ASSIGN_OR_RETURN(std::vector<Field> fields, DecodeFields(message.fields()));
  Table table{.name = message.name(),
              .fields = std::move(fields),
              .num_envs = message.num_envs(),
              .capacity = message.capacity(),
              .min_steps = message.min_steps()};
  if (!message.device().empty()) table.device = message.device();
  for (const v1::Sampler& sampler : message.samplers()) {
    RR_ASSIGN_OR_RETURN(table.samplers.emplace_back(), DecodeSampler(sampler));
  }
  if (message.has_limiter()) {
    const v1::SamplesPerInsert& limiter = message.limiter();
    RR_ASSIGN_OR_RETURN(const SampleUnit unit, DecodeEnum(limiter.unit(), SampleUnit::kSlices, SampleUnit::kSteps));
    table.limiter = SamplesPerInsert{limiter.ratio(), unit, limiter.tolerance()};
  }
  RR_RETURN_IF_ERROR(table.Validate());
  return table;
}

}  // namespace replayring
