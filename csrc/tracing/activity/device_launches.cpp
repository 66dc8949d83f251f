#include "tracing/activity/device_launches.h"

#include <elf.h>

#include <atomic>
#include <cstring>
#include <string_view>

namespace pynvmlx::tracing::device_launches {
namespace {

using namespace std::string_view_literals;

// The driver's entry points that such kernels call, as they stand in a string table.
constexpr std::string_view kSymbols[] = {"\0__cuda_syscall_cnpv2LaunchDevice"sv,
                                         "\0cudaGraphLaunch\0"sv};

std::atomic<bool> was_found{false};

template <class Header>
bool read_at(std::string_view file, uint64_t offset, Header& header) {
  if (offset > file.size() || file.size() - offset < sizeof header) return false;
  std::memcpy(&header, file.data() + offset, sizeof header);
  return true;
}

// Only the string tables are searched, since a module may hold many megabytes of code.
bool can_launch(std::string_view cubin) {
  Elf64_Ehdr file;
  if (!read_at(cubin, 0, file) || std::memcmp(file.e_ident, ELFMAG, SELFMAG) != 0) return false;
  for (size_t index = 0; index < file.e_shnum; ++index) {
    Elf64_Shdr section;
    if (!read_at(cubin, file.e_shoff + index * sizeof section, section)) return false;
    if (section.sh_type != SHT_STRTAB || section.sh_offset > cubin.size()) continue;
    const std::string_view names = cubin.substr(section.sh_offset, section.sh_size);
    for (const std::string_view symbol : kSymbols) {
      if (memmem(names.data(), names.size(), symbol.data(), symbol.size())) return true;
    }
  }
  return false;
}

}  // namespace

void inspect(const CUpti_ResourceData& resource) noexcept {
  const auto* module = static_cast<const CUpti_ModuleResourceData*>(resource.resourceDescriptor);
  if (module && module->pCubin && can_launch({module->pCubin, module->cubinSize})) was_found = true;
}

bool take_found() { return was_found.exchange(false); }

}  // namespace pynvmlx::tracing::device_launches
