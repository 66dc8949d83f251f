#pragma once

// As much of PJRT's C interface as following memory needs. Each function takes a struct of words:
// its size, a list of extensions, the object that the call is about, and then what is particular.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace pynvmlx::hooks::pjrt {

using Word = uintptr_t;
using Function = Word (*)(Word* arguments);  // It returns an error, or 0.
constexpr int kObject = 2, kResult = 3;

// The place of each function in the table.
enum Slot {
  kErrorDestroy = 5,
  kErrorMessage = 6,
  kEventIsReady = 11,
  kEventError = 12,
  kClientDestroy = 16,
  kBufferFromHost = 27,
  kDeviceHardwareId = 36,
  kDeviceMemoryStats = 39,
  kMemoryKind = 41,
  kExecutableDestroy = 45,
  kExecutableName = 46,
  kExecutableOutputs = 49,
  kLoadedDestroy = 55,
  kLoadedExecutable = 56,
  kExecute = 60,
  kBufferDestroy = 63,
  kBufferSize = 69,
  kBufferDevice = 70,
  kBufferMemory = 71,
  kBufferDelete = 72,
  kBufferIsDeleted = 73,
  kBufferCopyToDevice = 74,
  kBufferCopyToMemory = 97,
  kExecutableMemoryStats = 101,
  kSlots
};

struct Execution {
  Word size, extensions, executable, options;
  const Word* const* arguments;  // A list for each device, as are the outputs.
  size_t devices, argument_count;
  const Word* const* outputs;
  const Word* events;  // It may be null.
};

// The plug-in's own functions.
class Api {
 public:
  // A struct may be longer than the plug-in knows, and this has room for it to grow.
  using Words = std::array<Word, 32>;

  // False unless the table has the major version that we know, and every slot.
  bool load(const Word* table) {
    constexpr int kVersion = 4;
    if (table[0] < kSlots * sizeof(Word) || uint32_t(table[kVersion]) != 0) return false;
    for (int slot = kErrorDestroy; slot < kSlots; ++slot) {
      functions_[slot] = reinterpret_cast<Function>(table[slot]);
    }
    return true;
  }

  Word call(Slot slot, Word* arguments) const { return functions_[slot](arguments); }

  // Nothing if the call fails.
  std::optional<Words> ask(Slot slot, Word object) const {
    Words words{sizeof words, 0, object};
    const Word error = call(slot, words.data());
    if (error) destroy(error);
    return error ? std::nullopt : std::optional(words);
  }

  // The first result, or 0 if there is no object or the call fails.
  Word get(Slot slot, Word object) const {
    const auto words = object ? ask(slot, object) : std::nullopt;
    return words ? (*words)[kResult] : 0;
  }

  std::string_view text(Slot slot, Word object) const {
    const auto words = object ? ask(slot, object) : std::nullopt;
    return words ? text_in(words->data()) : "";
  }

  // These two functions return nothing.
  std::string_view message(Word error) const {
    Words words{sizeof words, 0, error};
    call(kErrorMessage, words.data());
    return text_in(words.data());
  }
  void destroy(Word error) const {
    Words words{sizeof words, 0, error};
    call(kErrorDestroy, words.data());
  }

  static std::string_view text_in(const Word* words) {
    return {reinterpret_cast<const char*>(words[kResult]), words[kResult + 1]};
  }

 private:
  Function functions_[kSlots] = {};
};

}  // namespace pynvmlx::hooks::pjrt
