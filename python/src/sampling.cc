// Binds batches, streams, and the updates that refer to them.
#include "core/request/query.h"
#include "python/src/arguments.h"

namespace replayring::python {
namespace {

using Number = std::optional<int64_t>;

// Takes each sample option that `Options` has from `keywords`, which are the arguments of the package's method.
template <typename Options>
Options ToOptions(const Keywords& keywords, Seconds timeout) {
  Options options{.timeout = ToTimeout(timeout)};
  const auto convert = [&](auto member) {
    // Each option has a type of its own, and so a key of its own, which lives as long as the process.
    static PyObject* const kKey = PyUnicode_InternFromString(std::string(member.name).c_str());
    PyObject* const value = kKey != nullptr ? PyDict_GetItem(keywords.ptr(), kKey) : nullptr;
    if (value == nullptr) throw nb::key_error(std::string(member.name).c_str());
    Convert(member.name, value, member.in(options));
  };
  ForEachOption<Options, DrawRequest>(convert);
  ForEachOption<Options, TransitionRequest>(convert);
  ForEachOption<Options, Query>(convert);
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
      // replayring/_hand_over.py says why a setter confirms.
      .def_prop_rw("confirmed", &Drawn::confirmed,
                   [](const Drawn& self, bool confirmed) { confirmed ? self.Confirm() : self.PutBack(); })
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
              const Object& sampler, Seconds timeout) {
             const std::vector<SliceId> ids = ToIds(bytes);
             const Array array =
                 ToArray(priorities.value_or(nb::none()), Access::kRead, {"table", table, "priorities"});
             PriorityOptions options{.timeout = ToTimeout(timeout)};
             Convert("sampler", sampler.value_or(nb::none()), options.sampler);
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
      .def(
          "sample",
          [](const Client& self, std::string_view table, const Keywords& keywords, const Object& out, Seconds timeout) {
            auto options = ToOptions<SampleOptions>(keywords, timeout);
            options.out = ToOut(table, out);
            return Blocking([&] { return self.Sample(table, options); });
          })
      .def("stream",
           [](const Client& self, std::string_view table, const Keywords& keywords, Number prefetch, Seconds timeout) {
             auto options = ToOptions<StreamOptions>(keywords, timeout);
             options.prefetch = prefetch;
             return Blocking([&] { return self.Stream(table, options); });
           })
      .def("sample_transitions",
           [](const Client& self, std::string_view table, const Keywords& keywords, Seconds timeout) {
             const auto options = ToOptions<TransitionOptions>(keywords, timeout);
             return Blocking([&] { return self.SampleTransitions(table, options); });
           })
      .def("stream_transitions",
           [](const Client& self, std::string_view table, const Keywords& keywords, Number prefetch, Seconds timeout) {
             auto options = ToOptions<TransitionStreamOptions>(keywords, timeout);
             options.prefetch = prefetch;
             return Blocking([&] { return self.StreamTransitions(table, options); });
           })
      .def("read", [](const Client& self, std::string_view table, const Object& envs, const Object& starts,
                      const Keywords& keywords, const Object& out, Seconds timeout) {
        const std::vector<int64_t> env_ids = ToIntegers(envs.value_or(nb::none()), {"table", table, "envs"});
        const std::vector<int64_t> steps = ToIntegers(starts.value_or(nb::none()), {"table", table, "starts"});
        auto options = ToOptions<ReadOptions>(keywords, timeout);
        options.out = ToOut(table, out);
        return Blocking([&] { return self.Read(table, env_ids, steps, options); });
      });
}

}  // namespace replayring::python
