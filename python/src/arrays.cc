#include "python/src/arrays.h"

#include <array>
#include <memory>
#include <optional>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/copy.h"
#include "python/src/calls.h"
#include "python/src/dlpack.h"
#include "python/src/dtypes.h"

namespace replayring::python {
namespace {

// `format` is in the notation of Python's struct module.
std::optional<DType> ParseFormat(std::string_view format, int64_t size) {
  if (format.size() == 2 && std::string_view("@=<").find(format[0]) != std::string_view::npos) format.remove_prefix(1);
  if (format.size() != 1) return std::nullopt;
  const auto among = [&](std::string_view letters) { return letters.find(format[0]) != std::string_view::npos; };
  if (among("efd")) return FindDType(Code::Float, size);
  if (among("bhilqn")) return FindDType(Code::Int, size);
  if (among("BHILQN")) return FindDType(Code::UInt, size);
  return among("?") ? FindDType(Code::Bool, size) : std::nullopt;
}

[[noreturn]] void Refuse(const Subject& subject, const std::string& problem) {
  Check(InvalidArgument("{}: {}", subject.ToString(), problem));
  std::abort();
}

class HeldBuffer {
 public:
  HeldBuffer() = default;
  HeldBuffer(const HeldBuffer&) = delete;
  HeldBuffer& operator=(const HeldBuffer&) = delete;
  // The last owner of an Array that came from Python is always a binding or a Python object, so the GIL is held.
  ~HeldBuffer() {
    EnterPython([&] { return (PyBuffer_Release(&view), true); });
  }

  Py_buffer view{};
};

// The quick way in, for NumPy above all.
std::optional<Array> FromBuffer(nb::handle value, Access access) {
  if (PyObject_CheckBuffer(value.ptr()) == 0) return std::nullopt;
  const auto held = std::make_shared<HeldBuffer>();
  Py_buffer& view = held->view;
  if (PyObject_GetBuffer(value.ptr(), &view, access == Access::kWrite ? PyBUF_RECORDS : PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<DType> dtype = ParseFormat(view.format != nullptr ? view.format : "B", view.itemsize);
  if (!dtype) return std::nullopt;
  return Array(view.buf, *dtype, Shape(view.shape, view.shape + view.ndim),
               view.strides != nullptr ? Shape(view.strides, view.strides + view.ndim) : Shape(), held);
}

// Set once, on import, and never released: that would be after the interpreter has gone.
nb::handle numpy_asarray;
nb::handle mapping_type;

bool IsMapping(nb::handle value) {
  return PyDict_Check(value.ptr()) ||
         (PyObject_CheckBuffer(value.ptr()) == 0 &&
          EnterPython([&] { return PyObject_IsInstance(value.ptr(), mapping_type.ptr()); }) == 1);
}

void AddLeaves(nb::handle mapping, const std::string& prefix, Access access, Subject subject, Arrays& arrays) {
  constexpr size_t kMostPrefixBytes = 1024;  // Longer than any name: it ends a mapping that contains itself.
  if (prefix.size() > kMostPrefixBytes) Refuse(subject, "the mappings are nested too deeply");
  // A copy, as converting a value can run any code, and that could change the mapping.
  const nb::list items = nb::steal<nb::list>(EnterPython([&] { return PyMapping_Items(mapping.ptr()); }));
  if (!items.is_valid()) throw nb::python_error();
  for (const nb::handle item : items) {
    const nb::object key = item[0];
    const nb::object value = item[1];
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(key.ptr(), &size);
    if (text == nullptr) {
      PyErr_Clear();
      Refuse(subject, fmt::format("names must be strings, got {}", nb::repr(key).c_str()));
    }
    std::string name = prefix;
    name.append(text, size);
    if (IsMapping(value)) {
      AddLeaves(value, name + "/", access, subject, arrays);
      continue;
    }
    Array array = ToArray(value, access, {subject.owner_kind, subject.owner, subject.kind, name});
    arrays.Add(std::move(name), std::move(array));
  }
}

int ExportBuffer(PyObject* self, Py_buffer* view, int flags) {
  // In the order of DType. NumPy's int64 is a long, and torch refuses the equally wide long long.
  static constexpr std::array<const char*, kNumDTypes> kFormats = {"?", "b", "h", "i", "l", "B", "H",
                                                                   "I", "L", "e", "H", "f", "d"};
  const Array& array = *nb::inst_ptr<Array>(self);
  if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) {
    PyErr_SetString(PyExc_BufferError, "this memory is only exported with strides");
    view->obj = nullptr;
    return -1;
  }
  *view = {};
  view->obj = Py_NewRef(self);
  view->buf = array.bytes();
  view->len = array.size_bytes();
  view->itemsize = DTypeSize(array.dtype());
  view->format = const_cast<char*>(kFormats[static_cast<size_t>(array.dtype())]);
  view->ndim = static_cast<int>(array.rank());
  view->shape = const_cast<Py_ssize_t*>(array.shape().data());
  view->strides = const_cast<Py_ssize_t*>(array.strides().data());
  return 0;
}

}  // namespace

std::string Subject::ToString() const {
  return fmt::format("{} {}, {}{}", owner_kind, Quote(owner), kind, name.empty() ? "" : " " + Quote(name));
}

Array ToArray(nb::handle value, Access access, const Subject& subject) {
  if (std::optional<Array> array = FromBuffer(value, access)) return *std::move(array);

  const nb::bool_ writable(access == Access::kWrite);
  const nb::object prepared = CallHelper("replayring._arrays", "prepare", value, writable);
  if (nb::isinstance<nb::str>(prepared)) Refuse(subject, nb::borrow<nb::str>(prepared).c_str());
  const nb::object source = prepared[0];
  std::optional<Array> array = FromBuffer(source, access);
  const bool capsule = PyCapsule_CheckExact(source.ptr());
  if (capsule) {
    array = FromDLPack(source, access, {ToStream(nb::cast<intptr_t>(prepared[2])), nb::cast<bool>(prepared[3])});
  }
  if (!array) {
    const nb::handle described = capsule ? value : nb::handle(source);
    Refuse(subject, nb::str(CallHelper("replayring._arrays", "describe_unusable", described, writable)).c_str());
  }
  if (!nb::cast<bool>(prepared[1])) return *std::move(array);
  return {array->bytes(), DType::kBFloat16, array->shape(), array->strides(), array->owner()};
}

Arrays ToArrays(nb::handle mapping, Access access, Subject subject) {
  if (!IsMapping(mapping)) {
    Check(InvalidArgument("{} {}: expected a mapping from {} names to arrays, got {}", subject.owner_kind,
                          Quote(subject.owner), subject.kind, nb::inst_name(mapping).c_str()));
  }
  Arrays arrays;
  arrays.reserve(nb::len(mapping));
  AddLeaves(mapping, "", access, subject, arrays);
  return arrays;
}

std::vector<int64_t> ToIntegers(nb::handle value, const Subject& subject) {
  if (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr())) {  // NumPy would turn [0, True] into integers.
    for (const nb::handle item : value) {
      if (!PyLong_CheckExact(item.ptr()) && ToArray(item, Access::kRead, subject).dtype() == DType::kBool) {
        Refuse(subject, "expected integers, got a bool");
      }
    }
  }
  const Array array = ToArray(value, Access::kRead, subject);
  if (array.rank() == 1 && array.size() == 0) return {};
  if (array.rank() != 1 || !CanConvert(array.dtype(), DType::kInt64)) {
    Refuse(subject, "expected a sequence of integers, got " + FormatType(array));
  }
  std::vector<int64_t> integers(array.size());
  absl::Status status;
  const auto copy = [&] { status = CopyArray(array, Array::Of(integers.data(), array.shape())); };
  array.gpu() ? WithoutGil(copy) : copy();
  if (!status.ok()) Refuse(subject, Message(status));
  return integers;
}

void BindMemory(nb::module_& module) {
  numpy_asarray = nb::object(nb::module_::import_("numpy").attr("asarray")).release();
  mapping_type = nb::object(nb::module_::import_("collections.abc").attr("Mapping")).release();
  static const std::array<PyType_Slot, 2> kSlots = {{{Py_bf_getbuffer, reinterpret_cast<void*>(ExportBuffer)}, {}}};
  const nb::class_<Array> memory(module, "Memory", nb::type_slots(kSlots.data()), "What a NumPy array of ours views.");
}

nb::object ToPython(const Array& array) {
  if (array.gpu()) return nb::cast(GpuMemory{array});
  return numpy_asarray(nb::cast(array, nb::rv_policy::copy));
}

}  // namespace replayring::python
