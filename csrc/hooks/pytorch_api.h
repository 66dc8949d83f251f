#pragma once

// The part of libtorch's C++ interface that we use, found by its symbols.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>

namespace pynvmlx::hooks::pytorch {

struct Record;  // An at::RecordFunction.

// An at::ObserverContext, which PyTorch keeps from a record's start until it deletes it.
struct Context {
  virtual ~Context() = default;
};

enum class Scope : uint8_t { kOperator = 0, kBackwardNode = 1, kUser = 7 };

class Api {
 public:
  using OnStart = std::unique_ptr<Context> (*)(const Record&);
  using OnEnd = void (*)(const Record&, Context*);

  // Each autograd node calls this when it is made, and is numbered by it within its thread.
  static constexpr char kNextSequenceNumber[] = "_ZN2at15sequence_number17get_and_incrementEv";

  // Nothing unless the library has every function, and a trial record behaves as expected.
  static std::optional<Api> load(void* library);

  // Returns a handle for remove_callback.
  uint64_t add_callback(OnStart on_start, OnEnd on_end, std::initializer_list<Scope> scopes) const;

  // For a backward node, these two identify its forward operation.
  int64_t sequence_number(const Record& record) const { return word(record, sequence_word_); }
  uint64_t forward_thread(const Record& record) const { return word(record, thread_word_); }

  // True while torch.autograd.profiler.emit_nvtx() makes ranges of the same records.
  bool emits_nvtx() const { return profiler_type_() == 3; }

  void (*remove_callback)(uint64_t handle);
  const char* (*name)(const Record&);
  bool (*is_async)(const Record&);
  uint64_t (*this_thread)();
  uint64_t (*next_sequence_number)();

 private:
  struct Callback;

  static int64_t word(const Record& record, size_t index) {
    return reinterpret_cast<const int64_t*>(&record)[index];
  }

  bool find_fields(void* library);

  uint64_t (*add_callback_)(Callback);
  int (*profiler_type_)();
  size_t sequence_word_, thread_word_;
};

}  // namespace pynvmlx::hooks::pytorch
