// Batches, streams, and the updates that refer to them.
#include "core/request/choices.h"
#include "python/src/bindings.h"

namespace replayring::python {
namespace {

using StackTuples = std::vector<std::tuple<std::string, int64_t, std::string>>;
using Number = std::optional<int64_t>;
using Seed = std::optional<uint64_t>;

// The arguments that a draw shares with its stream.
using SliceArguments =
    std::tuple<int64_t, Number, std::optional<std::string>, std::string, Number, Names, bool, StackTuples, Seed>;
using TransitionArguments = std::tuple<int64_t, Number, double, std::string, std::string, Names, StackTuples, Seed>;

std::vector<Stack> ToStacks(const StackTuples& tuples) {
  std::vector<Stack> stacks;
  stacks.reserve(tuples.size());
  for (const auto& [field, frames, pad] : tuples) stacks.push_back({field, frames, Check(ParseChoice<StackPad>(pad))});
  return stacks;
}

template <typename Options>
Options ToOptions(const SliceArguments& arguments, Seconds timeout) {
  const auto& [batch_size, length, boundary, sampler, min_batch_size, fields, time_major, stack, seed] = arguments;
  return {batch_size,
          length,
          boundary ? std::optional(Check(ParseChoice<Boundary>(*boundary))) : std::nullopt,
          sampler,
          min_batch_size,
          fields,
          time_major,
          ToStacks(stack),
          seed,
          {},
          ToTimeout(timeout)};
}

template <typename Options>
Options ToOptions(const TransitionArguments& arguments, Seconds timeout) {
  const auto& [batch_size, n_step, gamma, reward, sampler, fields, stack, seed] = arguments;
  Options options{batch_size, n_step, gamma, reward, sampler, fields, ToStacks(stack), seed};
  options.timeout = ToTimeout(timeout);
  return options;
}

Arrays ToOut(std::string_view table, const Object& out) {
  return out ? ToArrays(*out, Access::kWrite, {"table", table, "`out` array"}) : Arrays();
}

// The package passes ids as their bytes.
std::vector<SliceId> ToIds(const nb::bytes& bytes) {
  std::vector<SliceId> ids(bytes.size() / sizeof(SliceId));
  std::copy_n(bytes.c_str(), ids.size() * sizeof(SliceId), reinterpret_cast<char*>(ids.data()));
  return ids;
}

void BindBatches(nb::module_& module) {
  nb::class_<Drawn>(module, "Drawn")
      .def("fields", &Drawn::fields, nb::rv_policy::reference_internal)
      .def("env", [](const Drawn& self) { return ToPython(self.env()); })
      .def("start", [](const Drawn& self) { return ToPython(self.start()); })
      .def("probability", [](const Drawn& self) { return ToPython(self.probability()); })
      .def("ids", [](const Drawn& self) { return nb::bytearray(self.ids().data(), self.ids().size_bytes()); })
      .def("least_probability", &Drawn::least_probability)
      .def("weights", [](const Drawn& self, double beta, bool over_table) {
        return ToPython(Check(self.Weights(beta, over_table ? Normalize::kTable : Normalize::kBatch)));
      });
  nb::class_<Batch, Drawn> batch(module, "Batch");
  for (const auto& [name, member] :
       {std::pair{"is_first", &Batch::is_first}, std::pair{"is_last", &Batch::is_last},
        std::pair{"is_terminal", &Batch::is_terminal}, std::pair{"is_interrupted", &Batch::is_interrupted},
        std::pair{"mask", &Batch::mask}, std::pair{"steps", &Batch::steps}}) {
    batch.def(name, [member = member](const Batch& self) { return ToPython((self.*member)()); });
  }
  nb::class_<Transitions, Drawn>(module, "Transitions")
      .def("next", &Transitions::next, nb::rv_policy::reference_internal)
      .def("discount", [](const Transitions& self) { return ToPython(self.discount()); });
}

template <typename Item>
void BindStream(nb::module_& module, const char* name) {
  nb::class_<Stream<Item>>(module, name)
      .def("next",
           [](Stream<Item>& self, Seconds timeout) { return Blocking([&] { return self.Next(ToTimeout(timeout)); }); })
      .def("close", [](Stream<Item>& self) { WithoutGil([&] { self.Close(); }); });
}

void BindUpdates(nb::class_<Client>& client) {
  client
      .def("update_priorities",
           [](const Client& self, std::string_view table, const nb::bytes& bytes, const Object& priorities,
              std::string sampler, Seconds timeout) {
             const std::vector<SliceId> ids = ToIds(bytes);
             const Array array =
                 ToArray(priorities.value_or(nb::none()), Access::kRead, {"table", table, "priorities"});
             const PriorityOptions options{std::move(sampler), ToTimeout(timeout)};
             Blocking([&] { return self.UpdatePriorities(table, ids, array, options); });
           })
      .def("update", [](const Client& self, std::string_view table, const nb::bytes& bytes, const Object& values,
                        int64_t offset, std::string_view reduce, Seconds timeout) {
        const std::vector<SliceId> ids = ToIds(bytes);
        const Arrays arrays = ToArrays(values.value_or(nb::none()), Access::kRead, {"table", table, "field"});
        const UpdateOptions options{offset, Check(ParseChoice<Reduce>(reduce)), ToTimeout(timeout)};
        Blocking([&] { return self.Update(table, ids, arrays, options); });
      });
}

}  // namespace

void BindSampling(nb::module_& module, nb::class_<Client>& client) {
  BindBatches(module);
  BindStream<Batch>(module, "BatchStream");
  BindStream<Transitions>(module, "TransitionStream");
  BindUpdates(client);
  client
      .def("sample",
           [](const Client& self, std::string_view table, const SliceArguments& arguments, const Object& out,
              Seconds timeout) {
             auto options = ToOptions<SampleOptions>(arguments, timeout);
             options.out = ToOut(table, out);
             return Blocking([&] { return self.Sample(table, options); });
           })
      .def("stream",
           [](const Client& self, std::string_view table, const SliceArguments& arguments, Number prefetch,
              Seconds timeout) {
             auto options = ToOptions<StreamOptions>(arguments, timeout);
             options.prefetch = prefetch;
             return Blocking([&] { return self.Stream(table, options); });
           })
      .def("sample_transitions",
           [](const Client& self, std::string_view table, const TransitionArguments& arguments, Seconds timeout) {
             const auto options = ToOptions<TransitionOptions>(arguments, timeout);
             return Blocking([&] { return self.SampleTransitions(table, options); });
           })
      .def("stream_transitions",
           [](const Client& self, std::string_view table, const TransitionArguments& arguments, Number prefetch,
              Seconds timeout) {
             auto options = ToOptions<TransitionStreamOptions>(arguments, timeout);
             options.prefetch = prefetch;
             return Blocking([&] { return self.StreamTransitions(table, options); });
           })
      .def("read",
           [](const Client& self, std::string_view table, const Object& envs, const Object& starts, int64_t length,
              Names fields, bool time_major, const StackTuples& stack, const Object& out, Seconds timeout) {
             const std::vector<int64_t> env_ids = ToIntegers(envs.value_or(nb::none()), {"table", table, "envs"});
             const std::vector<int64_t> steps = ToIntegers(starts.value_or(nb::none()), {"table", table, "starts"});
             const ReadOptions options{length,          std::move(fields), time_major,
                                       ToStacks(stack), ToOut(table, out), ToTimeout(timeout)};
             return Blocking([&] { return self.Read(table, env_ids, steps, options); });
           });
}

}  // namespace replayring::python
