#include "hooks/imports.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>

#include "stacks/modules.h"

namespace pynvmlx::hooks {
namespace {

#if defined(__aarch64__)
constexpr uint32_t kCallSlot = R_AARCH64_JUMP_SLOT, kAddressSlot = R_AARCH64_GLOB_DAT;
#else
constexpr uint32_t kCallSlot = R_X86_64_JUMP_SLOT, kAddressSlot = R_X86_64_GLOB_DAT;
#endif

// The loader protects the whole pages of a part of each library, once it has filled them in.
bool is_read_only(uintptr_t page) {
  const auto lock = stacks::modules::lock();
  return dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        const uintptr_t page = *static_cast<uintptr_t*>(data), mask = -getpagesize();
        for (auto* part = info->dlpi_phdr; part != info->dlpi_phdr + info->dlpi_phnum; ++part) {
          const uintptr_t start = info->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
          if (part->p_type == PT_GNU_RELRO && (start & mask) <= page && page < (end & mask))
            return 1;
        }
        return 0;
      },
      &page);
}

}  // namespace

bool overwrite(void* slot, void* value) {
  const uintptr_t page = reinterpret_cast<uintptr_t>(slot) & -uintptr_t(getpagesize());
  auto* start = reinterpret_cast<void*>(page);
  const bool is_protected = is_read_only(page);
  if (is_protected && mprotect(start, getpagesize(), PROT_READ | PROT_WRITE) != 0) return false;
  __atomic_store_n(static_cast<void**>(slot), value, __ATOMIC_RELEASE);
  if (is_protected) mprotect(start, getpagesize(), PROT_READ);
  return true;
}

bool redirect_import(void* library, const char* name, void* replacement) {
  link_map* map = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, &map) != 0 || !map->l_ld) return false;
  const auto value_of = [&](ElfW(Sxword) tag) -> uintptr_t {
    const ElfW(Dyn)* entry = map->l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
  };
  // The loader adds the library's address to these, unless their segment is read-only.
  const auto address_of = [&](ElfW(Sxword) tag) {
    const uintptr_t value = value_of(tag);
    return value < map->l_addr ? value + map->l_addr : value;
  };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address_of(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address_of(DT_STRTAB));
  bool is_found = false;
  const auto search = [&](ElfW(Sxword) table, size_t first, size_t bytes) {
    const auto* entries = reinterpret_cast<const ElfW(Rela)*>(address_of(table));
    for (size_t i = first; i < bytes / sizeof *entries; ++i) {
      const uint32_t type = ELF64_R_TYPE(entries[i].r_info);
      if ((type == kCallSlot || type == kAddressSlot) &&
          std::strcmp(names + symbols[ELF64_R_SYM(entries[i].r_info)].st_name, name) == 0) {
        is_found |=
            overwrite(reinterpret_cast<void*>(map->l_addr + entries[i].r_offset), replacement);
      }
    }
  };
  search(DT_JMPREL, 0, value_of(DT_PLTRELSZ));
  search(DT_RELA, value_of(DT_RELACOUNT), value_of(DT_RELASZ));  // The first name no symbol.
  return is_found;
}

}  // namespace pynvmlx::hooks
