#include "stacks/wall_sampler.h"

#include <time.h>

#include <random>
#include <unordered_map>

#include "stacks/native_sampler.h"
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

class PythonSampler {
 public:
  PythonSampler(const Interpreter& interpreter, WallSampler::Receiver receiver, int64_t start_ns)
      : interpreter_(interpreter),
        receiver_(receiver),
        others_(interpreter, Need::kSample),
        last_ns_(start_ns) {}

  int64_t adjust_pause(int64_t pause_ns) const { return pause_ns; }

  // False once there is nothing more to sample.
  bool sample(int64_t time_ns) {
    earlier_.swap(chains_);
    chains_.clear();
    for (const PythonThread& thread : others_.threads.list()) {
      Chain& chain = chains_[thread.state] = std::move(earlier_[thread.state]);
      const Id stack = others_.read(thread.state, chain);
      if (interpreter_.is_finalizing()) return false;
      if (stack != kNone) receiver_(thread.id, stack, last_ns_, time_ns);
    }
    last_ns_ = time_ns;
    return true;
  }

 private:
  const Interpreter& interpreter_;
  const WallSampler::Receiver receiver_;
  OtherStacks others_;
  std::unordered_map<Address, Chain> chains_, earlier_;
  int64_t last_ns_;
};

template <class Sampler>
void sample_until(const Flag& stop, std::unique_ptr<Sampler> sampler, int64_t period_ns) {
  // At a steady pace it would keep step with a periodic program, and see only one part of that.
  std::minstd_rand generator(now_ns());
  std::uniform_real_distribution<double> stretch(0.5, 1.5);
  double work_ns = 0;
  while (!stop.wait_for(sampler->adjust_pause(
      std::max<double>(period_ns, kPeriodOverWork * work_ns) * stretch(generator)))) {
    const int64_t began_ns = cpu_time_ns();
    if (!sampler->sample(now_ns())) return;
    // Slowly, since a pause that depended on the last stack would give the next one its weight.
    work_ns += (cpu_time_ns() - began_ns - work_ns) / 16;
  }
}

}  // namespace

WallSampler::WallSampler(const Interpreter* interpreter, Receiver receiver, int64_t period_ns)
    : interpreter(interpreter), period_ns(period_ns) {
  spawn("pynvmlx-stacks", [interpreter, receiver, period_ns, signals = signals_,
                           start_ns = now_ns()] {
    try {
      if (interpreter) {
        sample_until(signals->stop,
                     std::make_unique<PythonSampler>(*interpreter, receiver, start_ns), period_ns);
      } else {
        sample_until(signals->stop, std::make_unique<NativeSampler>(receiver, start_ns), period_ns);
      }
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
