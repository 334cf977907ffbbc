#include "core/request/choices.h"
#include "python/src/bindings.h"

namespace replayring::python {

Table ToTable(const TableTuple& tuple) {
  const auto& [name, fields, num_envs, capacity, device, min_steps, prioritized, queues, limiter] = tuple;
  Table table{name, {}, num_envs, capacity, device, min_steps};
  for (const auto& [field, dtype, shape] : fields) {
    table.fields.push_back({field, Check(ParseDType(dtype)), Shape(shape.begin(), shape.end())});
  }
  for (const auto& [sampler, length, n_step, boundary, period, history, alpha] : prioritized) {
    table.samplers.push_back(
        {sampler, Prioritized{length, n_step, Check(ParseChoice<Boundary>(boundary)), period, history, alpha}});
  }
  for (const auto& [sampler, length, period, boundary, history, on_full] : queues) {
    table.samplers.push_back({sampler, Queue{length, period, Check(ParseChoice<Boundary>(boundary)), history,
                                             Check(ParseChoice<OnFull>(on_full))}});
  }
  if (limiter) {
    const auto& [ratio, unit, tolerance] = *limiter;
    table.limiter = SamplesPerInsert{ratio, Check(ParseChoice<SampleUnit>(unit)), tolerance};
  }
  return table;
}

TableTuple FromTable(const Table& table) {
  std::vector<FieldTuple> fields;
  fields.reserve(table.fields.size());
  for (const Field& field : table.fields) {
    fields.emplace_back(field.name, DTypeName(field.dtype), std::vector(field.shape.begin(), field.shape.end()));
  }
  std::vector<PrioritizedTuple> prioritized;
  std::vector<QueueTuple> queues;
  for (const auto& [name, kind] : table.samplers) {
    if (const auto* queue = std::get_if<Queue>(&kind)) {
      queues.emplace_back(name, queue->length, queue->period, WordFor(queue->boundary), queue->history,
                          WordFor(queue->on_full));
    } else {
      const auto& per = std::get<Prioritized>(kind);
      prioritized.emplace_back(name, per.length, per.n_step, WordFor(per.boundary), per.period, per.history, per.alpha);
    }
  }
  std::optional<LimiterTuple> limiter;
  if (table.limiter) limiter.emplace(table.limiter->ratio, WordFor(table.limiter->unit), table.limiter->tolerance);
  return {table.name,      fields,      table.num_envs, table.capacity, table.device,
          table.min_steps, prioritized, queues,         limiter};
}

}  // namespace replayring::python
