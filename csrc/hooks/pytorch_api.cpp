#include "hooks/pytorch_api.h"

#include <dlfcn.h>

#include <algorithm>
#include <functional>
#include <string_view>
#include <variant>

namespace pynvmlx::hooks::pytorch {
namespace {

constexpr char kTrialName[] = "pynvmlx";
constexpr int64_t kTrialNumber = 0x706E'7874'7269'616C;

// Several times the size of a record.
constexpr size_t kRecordWords = 256;

thread_local int trial_calls = 0;

template <class Function>
bool find(void* library, const char* name, Function*& function) {
  return (function = reinterpret_cast<Function*>(dlsym(library, name)));
}

}  // namespace

// An at::RecordFunctionCallback, which is passed by value. The flags that follow its ten scopes are
// all false, and there is room for a later release to have more of either.
struct Api::Callback {
  OnStart on_start;
  OnEnd on_end;
  double probability = 1;
  bool scopes_and_flags[64] = {};
};

uint64_t Api::add_callback(OnStart on_start, OnEnd on_end,
                           std::initializer_list<Scope> scopes) const {
  Callback callback{on_start, on_end};
  for (const Scope scope : scopes) callback.scopes_and_flags[static_cast<size_t>(scope)] = true;
  return add_callback_(callback);
}

std::optional<Api> Api::load(void* library) {
  Api api;
  const bool is_usable =
      find(library, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE", api.add_callback_) &&
      find(library, "_ZN2at14removeCallbackEm", api.remove_callback) &&
      find(library, "_ZNK2at14RecordFunction4nameEv", api.name) &&
      find(library, "_ZNK2at14RecordFunction7isAsyncEv", api.is_async) &&
      find(library, "_ZN2at14RecordFunction15currentThreadIdEv", api.this_thread) &&
      find(library, "_ZN5torch8profiler4impl12profilerTypeEv", api.profiler_type_) &&
      find(library, kNextSequenceNumber, api.next_sequence_number) && api.find_fields(library);
  return is_usable ? std::optional(api) : std::nullopt;
}

// The getters that we need are inline. So this runs a record of its own, and sees what changes.
bool Api::find_fields(void* library) {
  using Descriptor = std::variant<std::string_view, std::reference_wrapper<const Record>>;
  void (*construct)(void*, Scope), (*destroy)(void*), (*set_async)(void*);
  void (*begin)(void*, Descriptor, int64_t), (*begin_by_name)(void*, const char*, int64_t);
  find(library, "_ZN2at14RecordFunction6beforeEPKcl", begin_by_name);
  find(library,
       "_ZN2at14RecordFunction6beforeESt7variantIJSt17basic_string_viewIcSt11char_traitsIcEESt17"
       "reference_wrapperIKN3c1014FunctionSchemaEEEEl",
       begin);
  if (!(begin || begin_by_name) ||
      !find(library, "_ZN2at14RecordFunctionC1ENS_11RecordScopeE", construct) ||
      !find(library, "_ZN2at14RecordFunctionD1Ev", destroy) ||
      !find(library, "_ZN2at14RecordFunction9_setAsyncEv", set_async)) {
    return false;
  }
  alignas(64) int64_t words[kRecordWords] = {}, before[kRecordWords];
  const auto count = [](const Record&) { return ++trial_calls, std::unique_ptr<Context>(); };
  const uint64_t handle =
      add_callback(count, [](const Record&, Context*) { ++trial_calls; }, {Scope::kUser});
  trial_calls = 0;
  construct(words, Scope::kUser);
  begin ? begin(words, kTrialName, kTrialNumber) : begin_by_name(words, kTrialName, kTrialNumber);
  const char* given = name(*reinterpret_cast<const Record*>(words));
  const bool has_its_name = given && std::string_view(given) == kTrialName;
  sequence_word_ = std::find(words, words + kRecordWords, kTrialNumber) - words;
  // The forward thread's id and a handle come just before the flag that this sets.
  std::copy_n(words, kRecordWords, before);
  set_async(words);
  const size_t flag_word = std::mismatch(words, words + kRecordWords, before).first - words;
  thread_word_ = flag_word - 2;
  const bool is_laid_out =
      sequence_word_ + 2 < flag_word && flag_word < kRecordWords && words[thread_word_] == 0;
  destroy(words);
  remove_callback(handle);
  return has_its_name && is_laid_out && trial_calls == 2;
}

}  // namespace pynvmlx::hooks::pytorch
