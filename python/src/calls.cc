#include "python/src/calls.h"

#include <exception>
#include <string>

#include "core/os/process_end.h"

namespace replayring::python {
namespace {

thread_local std::string pending_warning;
thread_local bool finishing = false;

}  // namespace

nb::object CallHelper(const char* module, const char* function, nb::handle first, nb::handle second) {
  // The package imports its helpers before it calls anything here.
  PyObject* const helpers = PyDict_GetItemString(PyImport_GetModuleDict(), module);
  if (helpers == nullptr) throw nb::import_error(module);
  PyObject* const result =
      EnterPython([&] { return PyObject_CallMethod(helpers, function, "OO", first.ptr(), second.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void SetError(const absl::Status& status) {
  const std::string code = absl::StatusCodeToString(status.code());
  const nb::object error = CallHelper("replayring._errors", "from_status", nb::str(code.c_str()),
                                      nb::str(status.message().data(), status.message().size()));
  PyErr_SetObject(error.type().ptr(), error.ptr());
}

void Check(const absl::Status& status) {
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (status.ok()) return;
  SetError(status);
  throw nb::python_error();
}

void WithoutGil(absl::FunctionRef<void()> work) {
  std::exception_ptr thrown;
  PyThreadState* const state = PyEval_SaveThread();
  try {
    work();
  } catch (const std::exception&) {
    thrown = std::current_exception();
  }
  if (!finishing) HoldIfEnding();
  EnterPython([&] { return (PyEval_RestoreThread(state), true); });
  if (thrown) std::rethrow_exception(thrown);
  if (pending_warning.empty() || PyErr_Occurred() != nullptr) return;
  const std::string message = std::exchange(pending_warning, {});
  constexpr int kUsersFrame = 3;  // Only draws warn. Their frames are `hand_over`, the method, and its caller.
  if (EnterPython([&] { return PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), kUsersFrame); }) != 0) {
    throw nb::python_error();
  }
}

bool SetFinishing(bool value) { return std::exchange(finishing, value); }

void WarnAfterCall(const std::string& message) { pending_warning = message; }

bool SignalRaised() {
  if (gettid() != getpid()) return false;  // Python handles signals on the main thread alone.
  const nb::gil_scoped_acquire gil;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
}

}  // namespace replayring::python
