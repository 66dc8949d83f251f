#include "stacks/sampled_threads.h"

#include <pthread.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "base/clock.h"

namespace pynvmlx::stacks::sampled_threads {
namespace {

// glibc's SIGSETXID, which it keeps out of every signal set and lets no program handle. Any other
// signal could be left pending by the program's mask, and then end its ppoll or its sigwait.
constexpr int kSignal = 33;
// The program's own handlers run on it too, if they ask for an alternate stack and set up none.
constexpr size_t kStackBytes = 1 << 20, kGuardBytes = 64 << 10;

// The kernel's struct, because glibc's sigaction refuses the signal.
struct KernelAction {
  void (*handler)(int, siginfo_t*, void*);
  unsigned long flags;
  void (*restorer)();
  uint64_t mask;
};

Slots all_slots;
std::array<char*, std::tuple_size_v<Slots>> signal_stacks;  // Each belongs to its slot's thread.
KernelAction glibc_action;

int32_t this_thread() { return syscall(SYS_gettid); }

// Our handler may interrupt one of the program's, so both signal frames must fit.
constexpr unsigned long kSignalFrameKey = 51;  // AT_MINSIGSTKSZ
const size_t least_stack_bytes = 2 * std::max(getauxval(kSignalFrameKey), 4096UL) + (8 << 10);

bool has_room(const stack_t& stack) {
  return !(stack.ss_flags & SS_DISABLE) && stack.ss_size >= least_stack_bytes;
}

Unwinder::Registers registers_of([[maybe_unused]] const ucontext_t& context) {
#if defined(__x86_64__)
  const greg_t* values = context.uc_mcontext.gregs;
  return {Address(values[REG_RIP]), Address(values[REG_RSP]), Address(values[REG_RBP])};
#else
  return {};
#endif
}

void on_signal(int signal, siginfo_t* info, void* data) {
  if (info->si_code != SI_TIMER) return glibc_action.handler(signal, info, data);
  const int error = errno;
  Slot& slot = *static_cast<Slot*>(info->si_value.sival_ptr);
  const auto& context = *static_cast<ucontext_t*>(data);
  if (slot.thread == this_thread()) {
    if (!has_room(context.uc_stack)) {  // The program has replaced the stack.
      slot.can_signal = false;
    } else if (auto wanted = Slot::kWanted;
               slot.state.compare_exchange_strong(wanted, Slot::kBusy)) {
      slot.signalled_ns = monotonic_ns();
      slot.unwinder->unwind(registers_of(context));
      slot.state = Slot::kDone;
    }
  }
  errno = error;
}

// Without a stack of its own, the handler could overflow that of a small thread or a coroutine.
bool provide_signal_stack(char*& memory) {
  stack_t stack;
  if (sigaltstack(nullptr, &stack) != 0) return false;
  if (!(stack.ss_flags & SS_DISABLE)) return has_room(stack);
  if (!memory) {
    void* mapped = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapped == MAP_FAILED) return false;
    mprotect(mapped, kGuardBytes, PROT_NONE);
    memory = static_cast<char*>(mapped) + kGuardBytes;
  }
  stack = {memory, 0, kStackBytes};
  return sigaltstack(&stack, nullptr) == 0;
}

void remove_this_thread(void* data) {
  Slot& slot = *static_cast<Slot*>(data);
  slot.can_signal = false;
  stack_t stack;
  if (sigaltstack(nullptr, &stack) == 0 && stack.ss_sp == signal_stacks[&slot - all_slots.data()]) {
    stack.ss_flags = SS_DISABLE;
    if (sigaltstack(&stack, nullptr) != 0) return;
  }
  slot.thread = 0;
}

// Since then, x86 handles an expired CPU timer on the way back to user mode. Before, the tick sent
// the signal at once, and a system call that was about to sleep failed with EINTR.
bool defers_cpu_timers() {
  utsname system;
  int major = 0, minor = 0;
  return uname(&system) == 0 && std::sscanf(system.release, "%d.%d", &major, &minor) == 2 &&
         std::pair(major, minor) >= std::pair(5, 10);
}

}  // namespace

Slots& slots() {
  [[maybe_unused]] static const int32_t main_thread = all_slots[0].thread = getpid();
  return all_slots;
}

void add_this_thread() {
  thread_local bool has_tried = false;
  if (std::exchange(has_tried, true)) return;
  static pthread_key_t key;
  static const bool has_key = pthread_key_create(&key, remove_this_thread) == 0;
  if (!has_key) return;
  const int32_t thread = this_thread();
  for (size_t i = thread == getpid() ? 0 : 1; i < slots().size(); ++i) {
    Slot& slot = all_slots[i];
    if (int32_t free = 0; i > 0 && !slot.thread.compare_exchange_strong(free, thread)) continue;
    slot.can_signal =
        pthread_setspecific(key, &slot) == 0 && provide_signal_stack(signal_stacks[i]);
    return;
  }
}

// glibc installs its handler when the process first starts a thread, which the core has done.
std::string prepare_signal() {
  if (!defers_cpu_timers()) return "before Linux 5.10, a timer could interrupt its system calls";
  KernelAction action{};
  syscall(SYS_rt_sigaction, kSignal, nullptr, &action, sizeof action.mask);
  if (action.handler == on_signal) return {};
  if (action.handler && (action.flags & SA_SIGINFO)) {
    glibc_action = action;
    action.handler = on_signal;
    action.flags |= SA_ONSTACK | SA_RESTART;
    action.mask = ~uint64_t{0};  // No other handler may jump out of ours.
    if (syscall(SYS_rt_sigaction, kSignal, &action, nullptr, sizeof action.mask) == 0) return {};
  }
  return "the C library's signal handler is not the expected one";
}

CpuTimer::CpuTimer(Slot& slot, int32_t thread) {
  const clockid_t cpu_clock = ~unsigned(thread) << 3 | 6;  // As pthread_getcpuclockid makes it.
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kSignal;
  event.sigev_value.sival_ptr = &slot;
  event._sigev_un._tid = thread;
  if (syscall(SYS_timer_create, cpu_clock, &event, &id_) != 0) id_ = -1;
}

CpuTimer::~CpuTimer() {
  if (id_ >= 0) syscall(SYS_timer_delete, id_);
}

// The time must be relative. An absolute one that has passed sends the signal from this thread.
bool CpuTimer::start() {
  const itimerspec soon{{0, 0}, {0, 1}};
  return id_ >= 0 && syscall(SYS_timer_settime, id_, 0, &soon, nullptr) == 0;
}

}  // namespace pynvmlx::stacks::sampled_threads
