#pragma once

#include <string>

#include "base/descriptor.h"

namespace pynvmlx {

// A lock that one process on a host holds at a time, such as the right to sample one GPU.
//
// It is a name in the abstract socket namespace, which is bound but never listened on. Unlike a
// file lock, it needs no support from a shared file system. The kernel frees it when we die.
class HostLock {
 public:
  explicit HostLock(std::string name);
  ~HostLock();

  // False if another process holds it. It throws if the system cannot tell, for example when no
  // file descriptor is left.
  bool try_lock();
  void release();

 private:
  const std::string name_;
  Descriptor socket_;
};

}  // namespace pynvmlx
