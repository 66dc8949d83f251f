#include "stacks/origins.h"

#include <algorithm>

#include "stacks/path.h"

namespace pynvmlx::stacks {

std::vector<Id> frames_beyond(const std::vector<Id>& inner, const std::vector<Id>& outer) {
  return {std::mismatch(inner.begin(), inner.end(), outer.begin(), outer.end()).first, inner.end()};
}

Id stack_of(std::vector<Id> frames) { return Path(Need::kLaunch).intern(kNone, frames); }

Id origin_of(const Frame& marker, std::vector<Id> frames) {
  frames.insert(frames.begin(), StackTable::get().add(marker, Need::kLaunch));
  return stack_of(std::move(frames));
}

Id Grafts::graft(Id stack, Id origin) {
  if (origin < 0 || stack < kNone) return stack;
  return known_.find_or({stack, origin}, [&] {
    std::vector<Id> frames = StackTable::get().frames_of(origin);
    return Path(Need::kLaunch).intern(stack, frames);
  });
}

}  // namespace pynvmlx::stacks
