#include "core/os/ending_signals.h"

#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <ctime>
#include <thread>

namespace replayring {
namespace {

// What terminals, init systems and cluster schedulers send. After a crash the memory can't be trusted, so SIGSEGV and
// its like are not here.
constexpr std::array kEndingSignals = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                       SIGUSR2, SIGALRM, SIGPIPE, SIGXCPU, SIGPWR};

struct SignalState {
  struct sigaction programs_handler = {};  // Set at most once, before `has_handler`.
  std::atomic<bool> has_handler = false;
  std::atomic<bool> seen_before = false;  // Whether Catch() has looked at it.
  std::atomic<bool> pending = false;
  std::atomic<bool> passing_on = false;  // The next delivery is the watcher's, for the program's handler.
};

std::array<SignalState, NSIG> signal_states;
std::atomic<pid_t> deferring_process = 0;  // A forked child has the handlers, but not the watcher.
std::atomic<pid_t> dying_process = 0;
sem_t signal_arrived;

void OnEndingSignal(int number, siginfo_t* info, void* context);

bool IsOurs(const struct sigaction& action) { return action.sa_sigaction == OnEndingSignal; }

struct sigaction ActionOf(int number) {
  struct sigaction action = {};
  sigaction(number, nullptr, &action);
  return action;
}

void OnEndingSignal(int number, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  SignalState& state = signal_states[number];
  const struct sigaction& own = state.programs_handler;
  // A later handler may call the one that it replaced, as it would not have called the default action.
  const bool chained = !IsOurs(ActionOf(number));
  if (!chained && !state.passing_on.exchange(false) && deferring_process == getpid()) {
    if (!state.has_handler) dying_process = getpid();
    state.pending = true;
    sem_post(&signal_arrived);
  } else if (state.has_handler) {
    (own.sa_flags & SA_SIGINFO) != 0 ? own.sa_sigaction(number, info, context) : own.sa_handler(number);
  } else if (!chained) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
  errno = saved_errno;
}

// A handler that came after ours may call ours, so taking its place again could make a loop.
void Catch(int number) {
  SignalState& state = signal_states[number];
  struct sigaction action = ActionOf(number);
  const bool first_look = !state.seen_before.exchange(true);
  if (action.sa_handler == SIG_DFL) {
    state.has_handler = false;
    action.sa_flags = SA_RESTART;
  } else if (first_look && action.sa_handler != SIG_IGN && (number == SIGTERM || number == SIGHUP)) {
    state.programs_handler = action;
    state.has_handler = true;
  } else {
    return;
  }
  const auto expected = action.sa_handler;
  action.sa_sigaction = OnEndingSignal;
  action.sa_flags = (action.sa_flags & (SA_RESTART | SA_ONSTACK)) | SA_SIGINFO;
  struct sigaction replaced = {};
  sigaction(number, &action, &replaced);
  if (replaced.sa_handler != expected) sigaction(number, &replaced, nullptr);  // The program was quicker.
}

[[noreturn]] void DieOf(int number) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  std::signal(number, SIG_DFL);
  std::raise(number);
  _exit(128 + number);  // A container's first process cannot be killed from within.
}

// Libraries set a handler for a while and then restore the default action, so it looks for that a few times a second.
void WatchSignals(void (*before)(Ending)) {
  constexpr int64_t kLookEveryNanoseconds = 200'000'000;
  constexpr int64_t kSecond = 1'000'000'000;
  for (timespec until{};;) {
    clock_gettime(CLOCK_REALTIME, &until);
    const int64_t nanoseconds = until.tv_nsec + kLookEveryNanoseconds;
    until = {until.tv_sec + nanoseconds / kSecond, nanoseconds % kSecond};
    sem_timedwait(&signal_arrived, &until);
    CatchDefaultSignals();
    for (const int number : kEndingSignals) {
      SignalState& state = signal_states[number];
      if (!state.pending.exchange(false)) continue;
      const bool handled = state.has_handler;
      before(handled ? Ending::kPossible : Ending::kCertain);
      if (!handled) DieOf(number);
      state.passing_on = true;
      kill(getpid(), number);
    }
  }
}

}  // namespace

void DeferEndingSignals(void (*before)(Ending)) {
  [[maybe_unused]] static const bool kWatching = [&] {
    sem_init(&signal_arrived, /*pshared=*/0, /*value=*/0);
    std::thread(WatchSignals, before).detach();
    return true;
  }();
  for (const int number : kEndingSignals) Catch(number);
  deferring_process = getpid();
}

void CatchDefaultSignals() {
  if (deferring_process != getpid()) return;
  for (const int number : kEndingSignals) Catch(number);
}

void LeaveHandlerAlone(int number) { signal_states.at(number).seen_before = true; }

bool IsEndingBySignal() { return dying_process.load(std::memory_order_relaxed) != 0 && dying_process == getpid(); }

void StopDeferringSignals() { deferring_process = 0; }

}  // namespace replayring
