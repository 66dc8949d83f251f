#pragma once

#include <string>

#include "stacks/cpython/layout.h"

namespace pynvmlx::stacks {

// The CPython of this process. None of this takes the GIL or runs Python on the calling thread.
class Interpreter {
 public:
  // Null if the process runs no Python, or one whose frames we cannot read; then `problem` says
  // why.
  static const Interpreter* find(std::string& problem);

  // While one is held, the calling thread's frames stay where they are. At its exit Python frees
  // those of daemon threads, which may be in the middle of a launch.
  class Visit {
   public:
    explicit Visit(const Interpreter& interpreter);
    ~Visit();
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

    // The calling thread's state; 0 if it has none, or Python is exiting.
    Address thread() const { return thread_; }

   private:
    Address thread_ = 0;
  };

  // From some time among its exit handlers, and from after the last of them.
  bool is_exiting() const;
  bool is_finalizing() const { return is_finalizing_(); }

  // These may be freed at any moment, so they are only to be read through copies. 0 if there is
  // none.
  Address main() const;
  Address first_thread() const;

  const Layout& layout;
  const Address code_type, bytes_type;
  const Address inside;  // Some address of its machine code.

 private:
  explicit Interpreter(const Layout& layout);

  void* (*const this_thread_)();
  void* (*const main_)();
  void* (*const first_thread_)(void*);
  int (*const is_finalizing_)();
};

}  // namespace pynvmlx::stacks
