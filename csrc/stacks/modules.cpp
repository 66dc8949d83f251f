#include "stacks/modules.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <vector>

#include "base/fork_lock.h"
#include "stacks/stack_table.h"

namespace pynvmlx::stacks::modules {
namespace {

std::mutex mutex;

std::string build_id_in(Address notes, size_t bytes, size_t alignment) {
  const auto padded = [&](size_t size) { return (size + alignment - 1) / alignment * alignment; };
  for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= bytes;) {
    const auto* start = reinterpret_cast<const unsigned char*>(notes + at);
    const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(start);
    const size_t content = padded(sizeof note + note.n_namesz);
    if (at + content + note.n_descsz > bytes) break;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 &&
        std::memcmp(start + sizeof note, "GNU", 4) == 0) {
      std::string digits;
      for (const auto* byte = start + content; byte < start + content + note.n_descsz; ++byte) {
        digits += {"0123456789abcdef"[*byte >> 4], "0123456789abcdef"[*byte & 15]};
      }
      return digits;
    }
    at += content + padded(note.n_descsz);
  }
  return {};
}

struct Search {
  Address address;
  Module found;
};

int take_if_it_holds(dl_phdr_info* info, size_t, void* data) try {
  auto& search = *static_cast<Search*>(data);
  Module module{~Address{0}, 0, info->dlpi_addr, {}, {}};
  const ElfW(Phdr)* const end = info->dlpi_phdr + info->dlpi_phnum;
  for (const auto* part = info->dlpi_phdr; part != end; ++part) {
    if (part->p_type != PT_LOAD) continue;
    module.start = std::min<Address>(module.start, module.bias + part->p_vaddr);
    module.end = std::max<Address>(module.end, module.bias + part->p_vaddr + part->p_memsz);
  }
  if (!module.holds(search.address)) return 0;
  for (const auto* part = info->dlpi_phdr; part != end && module.build_id.empty(); ++part) {
    if (part->p_type != PT_NOTE) continue;
    module.build_id =
        build_id_in(module.bias + part->p_vaddr, part->p_memsz, part->p_align == 8 ? 8 : 4);
  }
  module.path = *info->dlpi_name ? info->dlpi_name : "/proc/self/exe";
  search.found = std::move(module);
  return 1;
} catch (const std::bad_alloc&) {
  return 1;
}

int list_code(dl_phdr_info* info, size_t, void* data) try {
  auto& index = *static_cast<UnwindIndex*>(data);
  const ElfW(Phdr)* const end = info->dlpi_phdr + info->dlpi_phnum;
  const auto* table = std::find_if(info->dlpi_phdr, end,
                                   [](const auto& part) { return part.p_type == PT_GNU_EH_FRAME; });
  for (const auto* part = info->dlpi_phdr; part != end && table != end; ++part) {
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
    const Address start = info->dlpi_addr + part->p_vaddr;
    index.segments.push_back({start, start + part->p_memsz, info->dlpi_addr + table->p_vaddr});
  }
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}

}  // namespace

std::unique_lock<std::mutex> lock() {
  // Frames are added to the table under this lock, so a fork must take this one first.
  StackTable::get();
  lock_during_forks<mutex>();
  return std::unique_lock(mutex);
}

Module at(Address address) {
  static auto& known = *new std::vector<Module>;
  static uint64_t unloaded_then = 0;
  if (const uint64_t now = unloaded(); now != unloaded_then) {
    unloaded_then = now;
    known.clear();
  }
  for (const Module& module : known) {
    if (module.holds(address)) return module;
  }
  Search search{address, {}};
  dl_iterate_phdr(take_if_it_holds, &search);
  Module& module = search.found;
  if (module.path.empty()) return module;
  std::error_code error;
  if (module.path == "/proc/self/exe") {
    module.path = std::filesystem::read_symlink(module.path, error);
  } else if (module.path[0] != '/') {
    module.path = std::filesystem::absolute(module.path, error).lexically_normal();
  }
  return known.emplace_back(module);
}

std::vector<std::string> paths_if_changed(uint64_t& loads) {
  struct Listing {
    uint64_t loads_before, loads;
    std::vector<std::string> paths;
  } listing{loads, loads, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        auto& listing = *static_cast<Listing*>(data);
        listing.loads = info->dlpi_adds;
        if (listing.loads == listing.loads_before) return 1;
        try {
          listing.paths.emplace_back(info->dlpi_name);
        } catch (const std::bad_alloc&) {
          listing.loads = listing.loads_before;
          return 1;
        }
        return 0;
      },
      &listing);
  loads = listing.loads;
  return std::move(listing.paths);
}

Address UnwindIndex::table_of(Address pc) const {
  const auto code = std::partition_point(segments.begin(), segments.end(),
                                         [&](const Code& each) { return each.end <= pc; });
  return code != segments.end() && code->start <= pc ? code->table : 0;
}

bool update(std::shared_ptr<const UnwindIndex>& index) {
  UnwindIndex fresh;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        *static_cast<uint64_t*>(data) = info->dlpi_adds + info->dlpi_subs;
        return 1;
      },
      &fresh.changes);
  if (index && index->changes == fresh.changes) return false;
  dl_iterate_phdr(list_code, &fresh);
  std::sort(fresh.segments.begin(), fresh.segments.end(),
            [](const auto& a, const auto& b) { return a.start < b.start; });
  index = std::make_shared<const UnwindIndex>(std::move(fresh));
  return true;
}

uint64_t unloaded() {
  uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        *static_cast<uint64_t*>(data) = info->dlpi_subs;
        return 1;
      },
      &count);
  return count;
}

}  // namespace pynvmlx::stacks::modules
