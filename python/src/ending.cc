// The end of the process. replayring/_exit.py is the other half.
#include <future>
#include <thread>

#include "core/os/ending_signals.h"
#include "core/os/process_end.h"
#include "python/src/bindings.h"

namespace replayring::python {
namespace {

// Another thread may keep the GIL for ever, so the call gets a thread of its own, which is left behind if it is late.
void FinishInPython(Ending /*ending*/, Wait& wait) {
  if (!IsEndingBySignal() || Py_IsInitialized() == 0) return;
  std::packaged_task<void()> finish([] {
    const PyGILState_STATE state = EnterPython(PyGILState_Ensure);
    PyObject* const module = PyDict_GetItemString(PyImport_GetModuleDict(), "replayring._exit");
    if (module != nullptr) Py_XDECREF(EnterPython([&] { return PyObject_CallMethod(module, "finish", nullptr); }));
    PyErr_Clear();
    PyGILState_Release(state);
  });
  const std::future<void> finished = finish.get_future();
  std::thread(std::move(finish)).detach();
  finished.wait_until(wait.deadline());
}

}  // namespace

void BindEnding(nb::module_& module) {
  // This comes after the program's own exit handlers, and before CUDA and the other libraries shut down.
  Py_AtExit(RunEndTasks);
  module.def("run_end_tasks", [] { WithoutGil(RunEndTasks); });
  module.def("catch_default_signals", CatchDefaultSignals);
  module.def("leave_handler_alone", LeaveHandlerAlone);
  module.def("finish_on_signals", [] {
    [[maybe_unused]] static const auto* const kTask = new EndTask(EndTask::Stage::kFinish, FinishInPython);
  });
  module.def("set_finishing", SetFinishing);
}

}  // namespace replayring::python
