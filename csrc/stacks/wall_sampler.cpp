#include "stacks/wall_sampler.h"

#include <time.h>

#include <random>
#include <unordered_map>

#include "stacks/other_stacks.h"

namespace pynvmlx::stacks {
namespace {

// With many threads the period grows, so that sampling takes at most one part in this of a core.
constexpr int64_t kPeriodOverWork = 20;

int64_t cpu_time_ns() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

void sample_until(const Flag& stop, const Interpreter& interpreter, WallSampler::Receiver receiver,
                  int64_t period_ns, int64_t last_ns) {
  OtherStacks others(interpreter, Need::kSample);
  std::unordered_map<Address, Chain> chains, earlier;
  // At a steady pace it would keep step with a periodic program, and see only one part of that.
  std::minstd_rand generator(last_ns);
  std::uniform_real_distribution<double> stretch(0.5, 1.5);
  double work_ns = 0;
  while (
      !stop.wait_for(std::max<double>(period_ns, kPeriodOverWork * work_ns) * stretch(generator))) {
    const int64_t began_ns = cpu_time_ns(), time_ns = now_ns();
    earlier.swap(chains);
    chains.clear();
    for (const PythonThread& thread : others.threads.list()) {
      Chain& chain = chains[thread.state] = std::move(earlier[thread.state]);
      const Id stack = others.read(thread.state, chain);
      if (interpreter.is_finalizing()) return;
      if (stack != kNone) receiver(thread.id, stack, last_ns, time_ns);
    }
    last_ns = time_ns;
    // Slowly, since a pause that depended on the last stack would give the next one its weight.
    work_ns += (cpu_time_ns() - began_ns - work_ns) / 16;
  }
}

}  // namespace

WallSampler::WallSampler(const Interpreter& interpreter, Receiver receiver, int64_t period_ns)
    : period_ns(period_ns) {
  spawn("pynvmlx-stacks",
        [&interpreter, receiver, period_ns, signals = signals_, start_ns = now_ns()] {
          try {
            sample_until(signals->stop, interpreter, receiver, period_ns, start_ns);
          } catch (const std::bad_alloc&) {
            const int64_t time_ns = now_ns();
            receiver(-1, kDropped, time_ns, time_ns + 1);
          }
          signals->stopped.set();
        });
}

WallSampler::~WallSampler() {
  signals_->stop.set();
  signals_->stopped.wait_for(kSecond);
}

}  // namespace pynvmlx::stacks
