#include "recording/termination.h"

#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

namespace pynvmlx::recording::termination {
namespace {

using Handler = void (*)(int, siginfo_t*, void*);

// The signal may have interrupted a thread inside CUPTI or malloc, with a lock that saving needs.
constexpr int64_t kLockedOutNs = 200 * kMillisecond, kRunOnNs = 2 * kMillisecond;

std::atomic<SaveRequests*> requests{nullptr};
std::atomic<int64_t> dies_by_ns{0};
std::atomic<pid_t> dying{0};

SaveRequests* requests_of_this_process() {
  SaveRequests* known = requests;
  return known && known->is_for_this_process() ? known : nullptr;
}

// The C library has its wrappers in librt, which the program may not have loaded.
bool send_again_soon(int number) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = number;
  const itimerspec delay{{}, {0, kRunOnNs}};
  int timer;
  return syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0 &&
         syscall(SYS_timer_settime, timer, 0, &delay, nullptr) == 0;
}

// Whether the thread would see the signal by running on: it has sent the signal itself, or a call
// such as sleep() would return early. Neither happens under a lock that saving needs.
bool would_notice(const siginfo_t& info, const ucontext_t& context) {
#if defined(__x86_64__)
  const int64_t result = context.uc_mcontext.gregs[REG_RAX];
#elif defined(__aarch64__)
  const int64_t result = context.uc_mcontext.regs[0];
#else
  const int64_t result = -EINTR;
#endif
  const bool is_sent = info.si_code == SI_USER || info.si_code == SI_TKILL;
  return result == -EINTR || (is_sent && info.si_pid == getpid());
}

// False if this thread is to run on for a moment, and the signal will come again.
bool save_before_dying(SaveRequests& saving, int number, bool may_run_on) {
  int64_t deadline = 0;
  dies_by_ns.compare_exchange_strong(deadline, monotonic_ns() + saving.patience_ns());
  deadline = dies_by_ns;
  dying = getpid();
  const int64_t ticket = saving.ask_to_end();
  const bool is_locked_out =
      may_run_on &&
      !saving.wait_until_collected(ticket, std::min(monotonic_ns() + kLockedOutNs, deadline));
  if (is_locked_out && monotonic_ns() < deadline && send_again_soon(number)) return false;
  saving.wait_until_written(ticket, deadline);
  return true;
}

// There is no second try, since the process may end at once.
void save_so_far(SaveRequests& saving) {
  const int64_t ticket = saving.ask_to_save(), now = monotonic_ns();
  if (saving.wait_until_collected(ticket, now + saving.patience_ns() / 2)) {
    saving.wait_until_written(ticket, now + saving.patience_ns());
  }
}

void in_place_of_default(int number, siginfo_t* info, void* context) {
  const int error = errno;
  struct sigaction action{};
  sigaction(number, nullptr, &action);
  // A handler that calls the one before it would not have called the default action.
  if (action.sa_sigaction != in_place_of_default && dying != getpid()) return;
  const bool may_run_on = action.sa_flags & SA_SIGINFO && info && context &&
                          !would_notice(*info, *static_cast<ucontext_t*>(context));
  SaveRequests* saving = requests_of_this_process();
  // An abort is a crash, so the file stays without its end.
  if (saving && number == SIGABRT) save_so_far(*saving);
  if (!saving || number == SIGABRT || save_before_dying(*saving, number, may_run_on)) {
    signal(number, SIG_DFL);
    sigset_t own;
    sigemptyset(&own);
    sigaddset(&own, number);
    pthread_sigmask(SIG_UNBLOCK, &own, nullptr);
    raise(number);
  }
  errno = error;
}

// Each of the program's handlers has a wrapper of its own for good. So code that remembers an
// action and puts it back later, or calls it, gets what it expects.
constexpr size_t kMostHandlers = 16;
std::atomic<Handler> handlers[kMostHandlers];

template <size_t kSlot>
void before_handler(int number, siginfo_t* info, void* context) {
  const int error = errno;
  if (SaveRequests* saving = requests_of_this_process()) save_so_far(*saving);
  errno = error;
  // A handler that takes only the number ignores the rest.
  handlers[kSlot].load()(number, info, context);
}

template <size_t... kSlots>
constexpr std::array<Handler, kMostHandlers> make_wrappers(std::index_sequence<kSlots...>) {
  return {before_handler<kSlots>...};
}
constexpr auto kWrappers = make_wrappers(std::make_index_sequence<kMostHandlers>());

// The action itself, if it needs no wrapper or can have none.
struct sigaction wrapped(struct sigaction action) {
  const Handler handler = action.sa_sigaction;
  if (action.sa_handler == SIG_DFL) {
    if (getpid() == 1) return action;  // For a container's first process the default does nothing.
    action.sa_sigaction = in_place_of_default;
    action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  } else if (action.sa_handler != SIG_IGN && handler != in_place_of_default &&
             std::count(kWrappers.begin(), kWrappers.end(), handler) == 0) {
    for (size_t slot = 0; slot < kMostHandlers; ++slot) {
      Handler taken = nullptr;
      if (!handlers[slot].compare_exchange_strong(taken, handler) && taken != handler) continue;
      action.sa_sigaction = kWrappers[slot];
      break;
    }
  }
  return action;
}

void wrap(int number) {
  struct sigaction programs{};
  sigaction(number, nullptr, &programs);
  Handler installed = programs.sa_sigaction;
  // If the program sets another action in between, the exchange shows it, and that one is put back.
  for (struct sigaction ours = wrapped(programs); ours.sa_sigaction != installed;) {
    if (sigaction(number, &ours, &programs) != 0 || programs.sa_sigaction == installed) return;
    installed = ours.sa_sigaction;
    ours = wrapped(programs);
  }
}

}  // namespace

void watch(SaveRequests& new_requests, bool saves_on_abort) {
  requests = &new_requests;
  if (dying == getpid()) return;
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) wrap(number);
  if (saves_on_abort) wrap(SIGABRT);
}

void yield_to_signal() {
  if (dying == getpid()) Flag().wait_until(dies_by_ns + kSecond);
}

}  // namespace pynvmlx::recording::termination
