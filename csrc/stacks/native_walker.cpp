#include "stacks/native_walker.h"

#include <pthread.h>
#include <unwind.h>

#include <algorithm>

#include "stacks/modules.h"

namespace pynvmlx::stacks {
namespace {

constexpr size_t kMostSteps = 1 << 16;

bool is_between_program_and_us(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  const auto begins = [&](const char* start) { return name.rfind(start, 0) == 0; };
  return begins("libcuda.so") || begins("libcupti") || begins("libpynvmlx-");
}

__attribute__((no_sanitize("address", "thread"))) Address word_at(Address place) {
  return *reinterpret_cast<const Address*>(place);
}

Address frame_pointer_of([[maybe_unused]] _Unwind_Context* context) {
#if defined(__x86_64__)
  constexpr int kRbp = 6;
  return _Unwind_GetGR(context, kRbp);
#else
  return 0;
#endif
}

}  // namespace

Id add_native_frame(const modules::Module& module, Address instruction, Need need) {
  if (is_between_program_and_us(module.path)) return kNone;
  Frame frame;
  frame.kind = Frame::kNative;
  frame.module = module.path;
  frame.build_id = module.build_id;
  frame.address = instruction - module.bias;
  return StackTable::get().add(frame, need);
}

NativeWalker::NativeWalker(Address interpreter) : interpreter_(interpreter) {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
  void* start;
  size_t bytes;
  if (pthread_attr_getstack(&attributes, &start, &bytes) == 0) {
    stack_start_ = reinterpret_cast<Address>(start);
    stack_end_ = stack_start_ + bytes;
  }
  pthread_attr_destroy(&attributes);
}

// Never so on a coroutine's stack, which may be freed, or where a processor keeps it elsewhere.
bool NativeWalker::holds(const Return& at) const {
  return stack_start_ <= at.place && at.place < stack_end_ && word_at(at.place) == at.address;
}

NativeWalker::Site NativeWalker::site_of(Address return_address) {
  if (const auto known = sites_.find(return_address); known != sites_.end()) return known->second;
  const Address call = return_address - 1;
  const modules::Module module = modules::at(call);
  const Id id = add_native_frame(module, call, Need::kLaunch);
  return sites_[return_address] = {id, module.holds(interpreter_)};
}

std::optional<NativeWalker::Step> NativeWalker::step_between(const Return& at, const Return& next,
                                                             Site site) {
  const bool is_inside = at.place < at.frame_pointer && at.frame_pointer < next.place;
  Step step{site, next.place, is_inside ? at.frame_pointer : 0, 0};
  if (next.place == 0 || next.frame_pointer == at.frame_pointer) return step;
  // Registers are saved at the top, so no stale word comes before the right one.
  for (step.saved_at = next.place; (step.saved_at -= sizeof(Address)) > at.place;) {
    if (word_at(step.saved_at) == next.frame_pointer) return step;
  }
  return std::nullopt;
}

bool NativeWalker::follow_known_steps(Address place, Address frame_pointer,
                                      bool stops_at_interpreter, std::vector<Id>& frames) {
  while (place != 0) {
    const auto known = steps_.find({place, word_at(place)});
    if (known == steps_.end()) return false;
    const Step& step = known->second;
    if (stops_at_interpreter && step.site.is_interpreter) break;
    if (step.frame_pointer != 0 && step.frame_pointer != frame_pointer) return false;
    if (step.saved_at != 0) frame_pointer = word_at(step.saved_at);
    if (step.site.frame != kNone) frames.push_back(step.site.frame);
    place = step.next_place;
  }
  return true;
}

void NativeWalker::unwind(Address first_place, bool stops_at_interpreter, std::vector<Id>& frames) {
  returns_.clear();
  returns_.reserve(kMostSteps);  // No exception may cross the unwinder. The pages stay untouched.
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* data) {
        auto& returns = *static_cast<std::vector<Return>*>(data);
        const Address address = _Unwind_GetIP(context);
        if (address == 0 || returns.size() == kMostSteps) return _URC_END_OF_STACK;
        const Address place = _Unwind_GetCFA(context) - sizeof(Address);
        returns.push_back({place, address, frame_pointer_of(context)});
        return _URC_NO_REASON;
      },
      &returns_);
  const auto first = std::find_if(returns_.begin(), returns_.end(),
                                  [&](const Return& at) { return at.place == first_place; });
  if (first != returns_.end()) returns_.erase(returns_.begin(), first);
  const auto goes_back = [](const Return& a, const Return& b) { return a.place >= b.place; };
  const bool can_repeat =
      std::all_of(returns_.begin(), returns_.end(), [&](const Return& at) { return holds(at); }) &&
      std::adjacent_find(returns_.begin(), returns_.end(), goes_back) == returns_.end();
  frames.clear();
  bool has_stopped = false;
  for (size_t i = 0; i < returns_.size(); ++i) {
    const Site site = site_of(returns_[i].address);
    if (can_repeat) {
      const Return next = i + 1 < returns_.size() ? returns_[i + 1] : Return{0, 0};
      if (const auto step = step_between(returns_[i], next, site)) steps_[returns_[i]] = *step;
    }
    has_stopped |= stops_at_interpreter && site.is_interpreter;
    if (!has_stopped && site.frame != kNone) frames.push_back(site.frame);
  }
}

__attribute__((noinline)) void NativeWalker::walk(bool stops_at_interpreter,
                                                  std::vector<Id>& frames) {
  auto lock = modules::lock();
  const uint64_t unloaded = modules::unloaded();
  lock.unlock();
  if (unloaded != unloaded_ || steps_.size() + sites_.size() > kMostSteps) {
    unloaded_ = unloaded;
    steps_.clear();
    sites_.clear();
  }
  const Address place = reinterpret_cast<Address>(__builtin_dwarf_cfa()) - sizeof(Address);
  frames.clear();
  const Address callers_pointer = word_at(reinterpret_cast<Address>(__builtin_frame_address(0)));
  if (!follow_known_steps(place, callers_pointer, stops_at_interpreter, frames)) {
    lock.lock();
    unwind(place, stops_at_interpreter, frames);
  }
  std::reverse(frames.begin(), frames.end());
}

}  // namespace pynvmlx::stacks
