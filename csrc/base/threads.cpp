#include "base/threads.h"

#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <exception>
#include <system_error>
#include <thread>

#include "base/clock.h"
#include "base/error.h"

namespace pynvmlx {
namespace {

// A new thread inherits its creator's mask, so this leaves no moment in which it could be
// signalled.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_;
};

}  // namespace

void Flag::set() {
  if (state_.exchange(1) == 0) syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

bool Flag::wait_until(int64_t deadline_ns) const {
  const timespec deadline{deadline_ns / kSecond, deadline_ns % kSecond};
  while (!is_set()) {
    const long result = syscall(SYS_futex, &state_, FUTEX_WAIT_BITSET_PRIVATE, 0, &deadline,
                                nullptr, FUTEX_BITSET_MATCH_ANY);
    if (result < 0 && errno != EINTR && errno != EAGAIN) return is_set();
  }
  return true;
}

bool Flag::wait_for(int64_t duration_ns) const { return wait_until(monotonic_ns() + duration_ns); }

void sleep_for(int64_t duration_ns) { Flag().wait_for(duration_ns); }

void spawn(const char* name, std::function<void()> body) {
  SignalsBlocked blocked;
  try {
    std::thread([name, body = std::move(body)] {
      prctl(PR_SET_NAME, name);
      prctl(PR_SET_TIMERSLACK, 1);
      // Otherwise the first throw allocates its state, and for lack of memory aborts the program.
      [[maybe_unused]] const volatile int none = std::uncaught_exceptions();
      body();
    }).detach();
  } catch (const std::system_error& error) {
    throw Error(ErrorKind::kOther, std::string("could not start a thread (") + error.what() +
                                       "). Raise the limit on processes (ulimit -u).");
  }
}

}  // namespace pynvmlx
