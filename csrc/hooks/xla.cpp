#include "hooks/xla.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/fork_lock.h"
#include "base/spin_lock.h"
#include "hooks/xla_sources.h"
#include "stacks/capture.h"
#include "stacks/origins.h"
#include "stacks/user_code.h"

namespace pynvmlx::hooks::xla {
namespace {

using stacks::Frame;
using stacks::Id;
using stacks::StackTable;
using tracing::nvtx::StringReader;
using tracing::nvtx::text_of_handle;

constexpr char kUnknownXla[] =
    "This release of XLA does not give source lines in a form that pynvmlx knows, so its kernels "
    "go only to their compiled function and its named scopes.";

constexpr size_t kMostFusedLines = 8;

std::atomic<bool> has_problem{false};

// The strings of the module that this thread ran last. Registered strings live for good.
struct Module {
  const std::string *name = nullptr, *common_lines = nullptr;
  std::string_view title;
  StringReader of_modules{{"Name", "Common source locations"}};
  StringReader of_thunks{{"HLO", "Source locations", "Called HLO"}};
};
thread_local Module module;

SpinLock origins_mutex;
auto& origins = *new stacks::Memo<6>;
[[maybe_unused]] const bool origins_fork_handler = lock_during_forks<origins_mutex>();

// XLA names the module of `jit(Model.<lambda>)` "jit__lambda".
bool is_function_of(std::string_view module_name, std::string_view function) {
  const auto letters = [](std::string_view text) {
    std::string kept;
    std::copy_if(text.begin(), text.end(), std::back_inserter(kept),
                 [](char c) { return c != '_' && c != '<' && c != '>'; });
    return kept;
  };
  return letters(module_name.substr(module_name.find('_') + 1)) ==
         letters(function.substr(function.rfind('.') + 1));
}

// A traced stack begins with the callers of the compiled function at the time of tracing, which
// later calls need not share. If they cannot be told from the rest, nothing is kept.
Lines without_callers(const Sources& sources, const Lines& callers) {
  const Lines& lines = sources.main;
  const auto is_compiled = [&](const Line& line) {
    const auto is_same = [&](const Line& caller) { return caller.is_in_function_of(line); };
    return is_function_of(text_of_handle(module.name), line.function) &&
           std::none_of(callers.begin(), callers.end(), is_same);
  };
  auto first = std::find_if(lines.begin(), lines.end(), is_compiled);
  if (first == lines.end() && !callers.empty()) {
    first = std::find(lines.begin(), lines.end(), callers.back());
    if (first != lines.end()) return {first + 1, lines.end()};
  }
  // The callers are among the lines that the whole module shares. A single operation, which JAX
  // compiles once for all its callers, has no such lines or only one more.
  if (first == lines.end() && sources.common > 0 && lines.size() > sources.common + 1) {
    first = lines.begin() + sources.common;
  }
  return {first, lines.end()};
}

Lines own_lines_of_this_thread() {
  Lines lines;
  for (const Id id : StackTable::get().frames_of(stacks::capture_python(false))) {
    const auto frame = StackTable::get().frame(id);
    if (frame && frame->is_user) lines.push_back({frame->file, frame->function, frame->line});
  }
  return lines;
}

// As in "(fused with forces.py:7, forces.py:9)". It names the user's lines, where there are some.
std::string describe_fused(const Lines& main, const std::vector<Lines>& others) {
  const auto label = [](const Lines& lines) {
    auto line = std::find_if(lines.rbegin(), lines.rend(), [](const Line& each) {
      return stacks::is_users_code(each.file, each.function);
    });
    if (line == lines.rend()) line = lines.rbegin();
    return line->file.substr(line->file.rfind('/') + 1) + ":" + std::to_string(line->number);
  };
  std::vector<std::string> labels{label(main)};
  std::string text;
  for (const Lines& other : others) {
    if (other.empty() || std::count(labels.begin(), labels.end(), label(other))) continue;
    if (labels.size() > kMostFusedLines) return "(fused with " + text + " and more)";
    text += (text.empty() ? "" : ", ") + labels.emplace_back(label(other));
  }
  return text.empty() ? "" : "(fused with " + text + ")";
}

// The text between two marks of a range's title, as in `Thunk:#name=jit(f)/add,hlo_op=add.1#`.
std::string between(std::string_view title, std::string_view lead, std::string_view trail) {
  const size_t start = title.find(lead), end = title.rfind(trail);
  if (start == title.npos || end == title.npos || end < start + lead.size()) return "";
  return std::string(title.substr(start + lead.size(), end - start - lead.size()));
}

Id make_origin(std::string_view title, const tracing::nvtx::Strings& thunk) {
  const Sources sources =
      sources_of({text_of_handle(thunk[0]), text_of_handle(thunk[1]), text_of_handle(thunk[2]),
                  text_of_handle(module.common_lines)});
  Lines lines = without_callers(sources, own_lines_of_this_thread());
  lines.erase(std::unique(lines.begin(), lines.end()), lines.end());  // JAX repeats a loop's line.
  std::vector<Id> frames;
  const auto add = [&](const Frame& frame) {
    frames.push_back(StackTable::get().add(frame, stacks::Need::kLaunch));
  };
  for (const Line& line : lines) {
    Frame frame = Frame::named(Frame::kPython, line.function);
    frame.file = line.file;
    frame.line = line.number;
    frame.is_user = stacks::is_users_code(line.file, line.function);
    add(frame);
  }
  const std::string fused = lines.empty() ? "" : describe_fused(lines, sources.others);
  if (!fused.empty()) add(Frame::named(Frame::kFused, fused));
  Frame marker = Frame::marker(Frame::kTraced);
  marker.module = sources.op_name;
  // A call to a library such as cuBLAS has its name only in the title.
  if (const std::string name = between(title, "#name=", ",hlo_op=");
      marker.module.empty() && !name.empty()) {
    // XLA has cut this from the start of its operations' names.
    const std::string prefix = between(module.title, "#prefix=", ",hlo_module=");
    marker.module = prefix.empty() ? name : prefix + "/" + name;
  }
  return stacks::origin_of(marker, std::move(frames));
}

}  // namespace

Id origin_of(const void* domain, std::string_view name, tracing::nvtx::Payloads payloads) noexcept
    try {
  if (!stacks::is_wanted()) return stacks::kNone;
  if (name.substr(0, 10) == "XlaModule:") {
    const auto strings = module.of_modules.read(domain, payloads);
    module.name = strings[0];
    module.common_lines = strings[1];
    module.title = name;
    if (!module.name) has_problem = true;
  }
  if (name.substr(0, 6) != "Thunk:") return stacks::kNone;
  const auto thunk = module.of_thunks.read(domain, payloads);
  if (!thunk[0] || !thunk[1] || !module.name) return stacks::kNone;
  const auto key = [](const std::string* text) { return reinterpret_cast<Id>(text); };
  std::unique_lock lock(origins_mutex);
  // Library calls of one shape have the same text, and differ only in their titles.
  return origins.find_or(
      {reinterpret_cast<Id>(name.data()), key(thunk[0]), key(thunk[1]), key(module.name),
       key(module.common_lines), StackTable::get().generation()},
      [&] {
        lock.unlock();  // A fork takes the locks of the stacks before this one.
        const Id origin = make_origin(name, thunk);
        lock.lock();
        return origin;
      });
} catch (const std::bad_alloc&) {
  return stacks::kNone;
}

const char* take_problem() { return has_problem.exchange(false) ? kUnknownXla : nullptr; }

}  // namespace pynvmlx::hooks::xla
