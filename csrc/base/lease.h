#pragma once

#include <string>

#include "base/descriptor.h"

namespace pynvmlx {

// A right, such as that to sample one GPU, which one process on a host has at a time.
//
// It is a name in the abstract socket namespace, which is bound and never listened on. Unlike a
// file lock that needs nothing of a shared file system, and the kernel frees it when we die.
class Lease {
 public:
  explicit Lease(std::string name);
  ~Lease();

  // False if another has it. It throws if the system cannot tell, as for lack of descriptors.
  bool try_to_take();
  void release();

 private:
  const std::string name_;
  Descriptor socket_;
};

}  // namespace pynvmlx
