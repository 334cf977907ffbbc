// Puts off the signals that end a process until a thread has done some work.
#pragma once

#include "core/os/process_end.h"

namespace replayring {

// From now on, `before` runs on a thread of its own when such a signal comes:
//  - If the signal has its default action, the ending is certain, and that action follows.
//  - If the program had a handler for SIGTERM or SIGHUP by the first call, the ending is possible, and the handler
//    follows.
// Signals that are ignored, and all other handlers, are left alone. Every call must pass the same function.
void DeferEndingSignals(void (*before)(Ending));

// While signals are deferred: takes over those that have been given their default action back. The thread also does so
// a few times a second.
void CatchDefaultSignals();

// Says that the program's present handler of a signal is not to be delayed.
void LeaveHandlerAlone(int number);

// Whether a signal has come that will end the process.
bool IsEndingBySignal();

// Lets signals have their effect at once again.
void StopDeferringSignals();

}  // namespace replayring
