#include "python/src/calls.h"

#include <unistd.h>

#include <exception>
#include <string>

#include "absl/cleanup/cleanup.h"

namespace replayring::python {
namespace {

// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack, which aborts
// the process at the first noexcept frame. Such a thread sleeps here until the process exits.
void RetakeGil(PyThreadState* state) {
  absl::Cleanup on_unwind = [] {
    for (;;) pause();
  };
  PyEval_RestoreThread(state);
  std::move(on_unwind).Cancel();
}

}  // namespace

void Check(const absl::Status& status) {
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (status.ok()) return;
  const std::string code = absl::StatusCodeToString(status.code());
  const nb::object error =
      nb::module_::import_("replayring._errors")
          .attr("from_status")(code.c_str(), nb::str(status.message().data(), status.message().size()));
  PyErr_SetObject(error.type().ptr(), error.ptr());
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
  RetakeGil(state);
  if (thrown) std::rethrow_exception(thrown);
}

bool SignalRaised() {
  if (gettid() != getpid()) return false;  // Python handles signals on the main thread alone.
  const nb::gil_scoped_acquire gil;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
}

}  // namespace replayring::python
