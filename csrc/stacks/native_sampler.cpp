#include "stacks/native_sampler.h"

#include <time.h>

#include <cstdlib>

#include "stacks/native_walker.h"

namespace pynvmlx::stacks {
namespace {

using sampled_threads::Slot;

constexpr size_t kMostKnownFrames = 1 << 16;
constexpr int64_t kLeadOverTickNs = 300 * kMicrosecond;
constexpr int kBlockedAttempts = 4;

std::atomic<bool> is_signal_safe{false};

int open_system_call(int32_t thread, Descriptor& file) {
  const std::string path = "/proc/self/task/" + std::to_string(thread) + "/syscall";
  file.reset(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file.get();
}

// "running", or the system call and its arguments, the stack pointer and the program counter.
std::string read_system_call(int32_t thread, Descriptor& file) {
  int number = file.get();
  if (number < 0) number = open_system_call(thread, file);
  char text[256];
  return std::string(text, std::max<ssize_t>(pread(number, text, sizeof text, 0), 0));
}

std::optional<Unwinder::Registers> registers_in(const std::string& line) {
  const size_t pc = line.rfind(' ');
  const size_t sp = pc == line.npos ? pc : line.rfind(' ', pc - 1);
  if (sp == line.npos) return std::nullopt;
  const auto number = [&](size_t at) -> Address { return std::strtoull(&line[at], nullptr, 16); };
  return Unwinder::Registers{number(pc), number(sp), std::nullopt};
}

}  // namespace

bool NativeSampler::prepare(std::string& problem) {
#if defined(__x86_64__)
  Descriptor file;
  if (read_system_call(getpid(), file).empty()) {
    problem = "Native code has no wall time: the system does not show /proc/self/task/*/syscall.";
    return false;
  }
  const std::string reason = sampled_threads::prepare_signal();
  is_signal_safe = reason.empty();
  if (!reason.empty()) problem = "Native code is sampled only while it is blocked: " + reason + ".";
  return true;
#else
  problem = "Native code has wall time only on x86-64.";
  return false;
#endif
}

NativeSampler::NativeSampler(WallSampler::Receiver receiver, int64_t start_ns)
    : receiver_(receiver), last_ns_(start_ns) {
  if (timespec tick; clock_getres(CLOCK_MONOTONIC_COARSE, &tick) == 0) tick_ns_ = tick.tv_nsec;
}

int64_t NativeSampler::adjust_pause(int64_t pause_ns) const {
  // A native sample also costs a signal, and MPI launchers often bind all threads to one core.
  pause_ns += pause_ns / 3;
  if (tick_ns_ <= kLeadOverTickNs) return pause_ns;
  const int64_t latest_ns = pause_ns + tick_ns_ / 2;
  return latest_ns - (monotonic_ns() + latest_ns + kLeadOverTickNs - tick_phase_ns_) % tick_ns_;
}

// As in a launch's stack, the frames end where the program calls the driver.
Id NativeSampler::intern(Thread& thread, const Unwinder& unwinder) {
  frames_.clear();
  if (!unwinder.is_complete) {
    frames_.push_back(StackTable::get().add(Frame::marker(Frame::kCut), Need::kSample));
  }
  for (size_t i = unwinder.depth; i-- > 0;) {
    const Address address = unwinder.addresses[i];
    auto known = known_frames_.find(address);
    if (known == known_frames_.end()) {
      const auto lock = modules::lock();
      const Id frame = add_native_frame(modules::at(address), address, Need::kSample);
      known = known_frames_.emplace(address, frame).first;
    }
    if (known->second == kNone) break;
    frames_.push_back(known->second);
  }
  return thread.path.intern(kNone, frames_);
}

void NativeSampler::report(Thread& thread, Id stack, int64_t end_ns) {
  receiver_(thread.id, stack, std::exchange(thread.reported_until_ns, end_ns), end_ns);
}

bool NativeSampler::sample_thread(Slot& slot, Thread& thread, bool has_answer, int64_t time_ns) {
  int64_t asked_ns = std::exchange(thread.asked_ns, 0);
  if (asked_ns && has_answer) {
    report(thread, intern(thread, *slot.unwinder), std::exchange(asked_ns, 0));
    if (tick_ns_) tick_phase_ns_ = slot.signalled_ns % tick_ns_;
  }
  std::string line = read_system_call(thread.id, thread.system_call);
  // It blocked before a tick found it running. That time does not belong to the wait.
  if (asked_ns && registers_in(line)) report(thread, kNone, asked_ns);
  for (int attempt = 1; const auto registers = registers_in(line); ++attempt) {
    if (registers->sp == 0) return false;  // It has ended.
    unwinder_.unwind(*registers);
    // The stack may have changed if the thread woke up meanwhile.
    const std::string before = std::move(line);
    line = read_system_call(thread.id, thread.system_call);
    if (line != before && attempt < kBlockedAttempts) continue;
    report(thread, line == before ? intern(thread, unwinder_) : kTorn, time_ns);
    return false;
  }
  if (line.empty() || !is_signal_safe || !slot.can_signal) {
    report(thread, kNone, time_ns);
    return false;
  }
  if (!slot.unwinder) slot.unwinder = new Unwinder;
  slot.unwinder->use(index_);
  if (!thread.timer) thread.timer.emplace(slot, thread.id);
  thread.asked_ns = time_ns;
  return true;
}

bool NativeSampler::sample(int64_t time_ns) {
  auto lock = modules::lock();
  const bool has_changed = modules::update(index_);
  lock.unlock();
  if (has_changed || known_frames_.size() > kMostKnownFrames) known_frames_.clear();
  unwinder_.use(index_);
  for (size_t i = 0; i < threads_.size(); ++i) {
    Slot& slot = sampled_threads::slots()[i];
    std::optional<Thread>& thread = threads_[i];
    const int32_t id = slot.thread;
    if (thread && thread->id != id) thread.reset();
    if (id == 0) continue;
    if (!thread) thread.emplace(id, last_ns_);
    Slot::State state = slot.state;
    if (state == Slot::kBusy || !slot.state.compare_exchange_strong(state, Slot::kBusy)) continue;
    const bool asks = sample_thread(slot, *thread, state == Slot::kDone, time_ns);
    slot.state = asks ? Slot::kWanted : Slot::kIdle;
    if (asks && !thread->timer->start()) report(*thread, kNone, time_ns);
  }
  last_ns_ = time_ns;
  return true;
}

}  // namespace pynvmlx::stacks
