// host_time PTX_FILE SCENARIO repeats a scenario until its standard input is closed. It exits with
// 1 if anything happens that would not without a profiler.

#include <alloca.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <thread>

#include "driver.h"

#define CHECK(condition) \
  if (!(condition)) std::fprintf(stderr, "%s: errno %d\n", #condition, errno), _exit(1)
#define FRAME __attribute__((noinline))

void *context, *kernel;
volatile double sink;

long now_us() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000 + time.tv_nsec / 1000;
}

FRAME void compute(long duration_us) {
  for (const long end = now_us() + duration_us; now_us() < end;) {
    for (int i = 1; i < 3000; ++i) sink = sink + 1.0 / i;
  }
}

FRAME void launch() {
  call("cuCtxSetCurrent", context);
  launch_spin(kernel, 1, 1'000'000);
  call("cuCtxSynchronize");
}

FRAME void receive() { usleep(30'000); }

// The frame has a varying size, and is full of the return addresses of earlier calls.
FRAME void exchange(int bytes) {
  char* volatile scratch = static_cast<char*>(alloca(bytes));
  scratch[0] = 0;
  usleep(30'000);
}

FRAME void boundary() {
  alignas(64) volatile char large[1 << 20];
  large[0] = 0;
  compute(30'000);
  sink = large[0];
}

void slow_host() {
  launch();
  compute(20'000);
}

void blocked_host() {
  launch();
  receive();
}

FRAME void on_signal(int) { compute(30'000); }

FRAME void in_thread() {
  launch();
  compute(60'000);
}

FRAME void never_launches() { compute(30'000); }

void frames() {
  launch();
  boundary();
  receive();
  exchange(2000);
  signal(SIGUSR1, on_signal);
  raise(SIGUSR1);
  std::thread(in_thread).join();
  std::thread(never_launches).join();
}

template <class Wait>
void check_full_wait(long duration_us, Wait wait) {
  compute(50);
  const long start = now_us();
  wait();
  CHECK(now_us() - start >= duration_us);
}

// Signals are blocked between the calls, so ppoll and sigtimedwait would see one that is pending.
void system_calls() {
  static const int epoll = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
  static bool is_masked = false;
  const timespec pause{0, 20'000};
  sigset_t all, none;
  sigfillset(&all);
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, (is_masked = !is_masked) ? &all : &none, nullptr);
  sem_t semaphore;
  sem_init(&semaphore, 0, 0);
  epoll_event event;
  launch();
  check_full_wait(1000, [&] { CHECK(poll(nullptr, 0, 1) == 0); });
  check_full_wait(1000, [&] { CHECK(epoll_wait(epoll, &event, 1, 1) == 0); });
  for (int round = 0; round < 20; ++round) {
    check_full_wait(20, [&] { CHECK(nanosleep(&pause, nullptr) == 0); });
    check_full_wait(20, [&] { CHECK(ppoll(nullptr, 0, &pause, &none) == 0); });
    check_full_wait(20, [&] { CHECK(sigtimedwait(&all, nullptr, &pause) < 0 && errno == EAGAIN); });
    check_full_wait(20, [&] {
      timeval limit{0, 20};
      CHECK(select(0, nullptr, nullptr, nullptr, &limit) == 0);
    });
    check_full_wait(0, [&] {
      timespec limit;
      clock_gettime(CLOCK_REALTIME, &limit);
      limit.tv_nsec = std::min(limit.tv_nsec + 20'000, 999'999'999L);
      CHECK(sem_timedwait(&semaphore, &limit) < 0 && errno == ETIMEDOUT);
    });
    check_full_wait(20, [&] {
      const itimerspec once{{0, 0}, pause};
      uint64_t count;
      timerfd_settime(timer, 0, &once, nullptr);
      CHECK(read(timer, &count, sizeof count) == sizeof count);
    });
  }
  // This read spends milliseconds in the kernel, and ends early if a signal is pending.
  static char zeros[32 << 20];
  static FILE* const source = std::fopen("/dev/zero", "r");
  CHECK(read(fileno(source), zeros, sizeof zeros) == sizeof zeros);
}

FRAME void in_coroutine() { compute(30'000); }

// A signal frame would not fit, and would overwrite the bytes below the stack.
void run_on_small_stack() {
  static char memory[32 << 10];
  constexpr size_t kStackBytes = 1024, kBelow = sizeof memory - kStackBytes;
  std::memset(memory, 7, sizeof memory);
  ucontext_t caller, coroutine;
  getcontext(&coroutine);
  coroutine.uc_stack = {memory + kBelow, 0, kStackBytes};
  coroutine.uc_link = &caller;
  makecontext(&coroutine, in_coroutine, 0);
  swapcontext(&caller, &coroutine);
  for (size_t i = 0; i < kBelow; ++i) CHECK(memory[i] == 7);
}

FRAME void with_small_signal_stack() {
  static char memory[2048];
  const stack_t stack{memory, 0, sizeof memory};
  sigaltstack(&stack, nullptr);
  launch();
  compute(30'000);
}

FRAME void load_and_allocate() {
  for (const long end = now_us() + 30'000; now_us() < end;) {
    if (void* library = dlopen("libutil.so.1", RTLD_NOW)) dlclose(library);
    try {
      throw std::string(100'000, 'x');
    } catch (const std::string&) {
    }
  }
}

void hazards() {
  for (int number = 1; number <= SIGRTMAX; ++number) {
    if (number != SIGCHLD) signal(number, [](int) { CHECK(!"a signal arrived"); });
  }
  launch();
  compute(1);  // Binds its symbols, which takes more stack than the coroutine has.
  run_on_small_stack();
  std::thread(with_small_signal_stack).join();
  std::thread other(in_thread);
  load_and_allocate();
  CHECK(setgid(getgid()) == 0);  // glibc signals every thread, and waits for their handlers.
  const pid_t child = fork();
  if (child == 0) compute(10'000), execlp("true", "true", nullptr), _exit(1);
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  other.join();
}

int main(int, char** words) {
  kernel = load_spin(words[1], context);
  const std::map<std::string, void (*)()> scenarios{{"slow_host", slow_host},
                                                    {"blocked_host", blocked_host},
                                                    {"frames", frames},
                                                    {"system_calls", system_calls},
                                                    {"hazards", hazards}};
  for (pollfd input{STDIN_FILENO, POLLIN, 0}; poll(&input, 1, 0) == 0;) scenarios.at(words[2])();
  if (scenarios.at(words[2]) != hazards) return 0;
  compute(20'000);
  execlp("sh", "sh", "-c", "i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done", nullptr);
  return 1;
}
