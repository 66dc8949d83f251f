#include "perfmon/cubins.h"

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <utility>

namespace pynvmlx::perfmon {
namespace {

constexpr size_t kMostBytes = 256 << 20;
constexpr char kLineSection[] = ".debug_line";

}  // namespace

void Cubins::note(const CUpti_ModuleResourceData& module) {
  std::lock_guard lock(mutex_);
  if (!module.pCubin || !seen_.emplace(module.moduleId, module.pCubin).second ||
      !memmem(module.pCubin, module.cubinSize, kLineSection, sizeof kLineSection)) {
    return;
  }
  if (bytes_ + module.cubinSize > kMostBytes) {
    is_full_ = true;
    return;
  }
  new_.emplace_back(module.pCubin, module.cubinSize);
  bytes_ += module.cubinSize;
}

bool Cubins::is_full() const {
  std::lock_guard lock(mutex_);
  return is_full_;
}

void Cubins::take_in_new() {
  std::unique_lock lock(mutex_);
  std::vector<std::string> cubins = std::exchange(new_, {});
  lock.unlock();
  for (std::string& cubin : cubins) {
    CUpti_GetCubinCrcParams params{CUpti_GetCubinCrcParamsSize, cubin.size(), cubin.data(), 0};
    const bool is_new = cupti::api.GetCubinCrc(&params) == CUPTI_SUCCESS &&
                        by_checksum_.try_emplace(params.cubinCrc, std::move(cubin)).second;
    if (is_new) continue;
    std::lock_guard again(mutex_);
    bytes_ -= params.cubinSize;  // Another GPU has the same module.
  }
}

const SourceLine& Cubins::line_of(const PcCounts::Instruction& instruction) {
  static const auto* const unknown = new SourceLine;
  take_in_new();
  const auto cubin = by_checksum_.find(instruction.cubin);
  if (cubin == by_checksum_.end()) return *unknown;
  const auto [entry, is_new] =
      lines_.try_emplace({0, instruction.cubin, instruction.function, instruction.offset});
  if (!is_new) return entry->second;

  CUpti_GetSassToSourceCorrelationParams params{};
  params.size = CUpti_GetSassToSourceCorrelationParamsSize;
  params.cubin = cubin->second.data();
  params.cubinSize = cubin->second.size();
  params.functionName = instruction.function.c_str();
  params.pcOffset = instruction.offset;
  if (cupti::api.GetSassToSourceCorrelation(&params) == CUPTI_SUCCESS && params.fileName &&
      params.lineNumber > 0) {
    const std::filesystem::path folder = params.dirName ? params.dirName : "";
    entry->second = {(folder / params.fileName).lexically_normal(), int32_t(params.lineNumber)};
  }
  std::free(params.fileName);
  std::free(params.dirName);
  return entry->second;
}

void Cubins::clear() {
  by_checksum_.clear();
  lines_.clear();
  std::lock_guard lock(mutex_);
  seen_.clear();
  new_.clear();
  bytes_ = 0;
  is_full_ = false;
}

}  // namespace pynvmlx::perfmon
