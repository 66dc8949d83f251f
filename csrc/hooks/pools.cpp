#include "hooks/pools.h"

#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include <atomic>
#include <mutex>

#include "hooks/cupy_pools.h"
#include "hooks/pytorch_pool.h"
#include "hooks/xla_pool.h"
#include "stacks/modules.h"
#include "tracing/memory/events.h"

namespace pynvmlx::hooks::pools {
namespace {

// Where a library's code lies. It is found once, and is never unloaded.
class Extent {
 public:
  bool is_known() const { return end_ != 0; }

  void set(void* library) {
    link_map* map = nullptr;
    if (dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) return;
    const auto lock = stacks::modules::lock();
    const auto module = stacks::modules::at(reinterpret_cast<stacks::Address>(map->l_ld));
    start_ = module.start;
    end_ = module.end;
  }

  // The driver takes far longer to allocate than this does.
  bool is_calling() const {
    if (!is_known()) return false;
    // Between are only the frames of CUPTI, the driver, and the runtime or a custom allocator.
    struct Search {
      uintptr_t start, end;
      int frames_left = 48;
      bool is_found = false;
    } search{start_, end_};
    const auto lock = stacks::modules::lock();
    _Unwind_Backtrace(
        [](_Unwind_Context* context, void* data) {
          auto& search = *static_cast<Search*>(data);
          const uintptr_t address = _Unwind_GetIP(context);
          search.is_found = search.start <= address && address < search.end;
          return search.is_found || --search.frames_left == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
        },
        &search);
    return search.is_found;
  }

 private:
  std::atomic<uintptr_t> start_{0}, end_{0};
};

Extent pytorch_code, xla_code, cupy_code;

// Null unless its path has that part. Opening waits until another thread has finished loading it.
void* open_if(const std::string& path, const char* part) {
  return path.find(part) == path.npos ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

}  // namespace

void choose(bool wants_memory, bool wants_small_arrays) noexcept {
  tracing::memory::set_wanted(wants_memory);
  cupy_pools::start_anew(wants_small_arrays);
  xla_pool::start_anew(wants_memory, wants_small_arrays);
  notice_new_libraries();
  if (cupy_code.is_known()) cupy_pools::follow_soon();
}

void notice_new_libraries() noexcept try {
  static std::mutex mutex;
  constexpr uint64_t kSearchesForARetry = 40;
  static uint64_t loads = 0, searches = 0;
  // In a forked child, which may have inherited the lock, nothing is wanted.
  if (!tracing::memory::is_wanted()) return;
  std::lock_guard searching(mutex);
  // CuPy may have been half imported at the last attempt.
  if (cupy_code.is_known() && ++searches % kSearchesForARetry == 0) cupy_pools::follow_soon();
  auto lock = stacks::modules::lock();
  const std::vector<std::string> paths = stacks::modules::paths_if_changed(loads);
  lock.unlock();
  for (const std::string& path : paths) {
    if (void* library = pytorch_code.is_known() ? nullptr : open_if(path, "/libc10_cuda.so")) {
      pytorch_pool::follow(library);
      pytorch_code.set(library);
    }
    if (void* library = xla_code.is_known() ? nullptr : open_if(path, "/xla_cuda_plugin.so")) {
      xla_pool::follow(library);
      xla_code.set(library);
    }
    if (void* library = cupy_code.is_known() ? nullptr : open_if(path, "/cupy/cuda/memory.")) {
      cupy_code.set(library);
      cupy_pools::follow_soon();
    }
  }
} catch (const std::exception&) {
  // The driver's view remains.
}

bool is_cupy_calling() noexcept { return cupy_code.is_calling(); }

std::array<const char*, 3> problems() {
  return {pytorch_pool::problem(), xla_pool::problem(), cupy_pools::problem()};
}

uint64_t reserving_pool(Way way, bool is_done) noexcept {
  using namespace tracing::memory;
  cupy_pools::expect_new_totals();
  if (xla_pool::is_followed() && xla_code.is_calling()) return kXlaPool;
  if (way == Way::kOnStream) return kNoPool;
  if (cupy_pools::is_awaited() && cupy_code.is_calling()) cupy_pools::follow_now();
  if (!pytorch_pool::is_followed() || !pytorch_code.is_calling()) return kNoPool;
  if (is_done && way == Way::kWhole) pytorch_pool::expect_report();
  return pytorch_pool::is_followed() ? kPyTorchPool : kNoPool;
}

}  // namespace pynvmlx::hooks::pools
