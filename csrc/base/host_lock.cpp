#include "base/host_lock.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>
#include <mutex>
#include <set>
#include <system_error>

#include "base/error.h"

namespace pynvmlx {
namespace {

// A forked child, such as a data loader, would otherwise keep its parent's locks held.
struct Sockets {
  static Sockets& get() {
    static Sockets* sockets = [] {
      pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                     [] {
                       for (Descriptor* socket : get().all) socket->reset();
                       get().mutex.unlock();
                     });
      return new Sockets;
    }();
    return *sockets;
  }

  std::mutex mutex;
  std::set<Descriptor*> all;
};

// Tests that run side by side each have a simulated machine, whose GPUs have the same UUIDs.
std::string prefix() {
  const char* scope = std::getenv("PYNVMLX_LOCK_SCOPE");
  return std::string("pynvmlx") + (scope ? scope : "") + "/";
}

}  // namespace

HostLock::HostLock(std::string name) : name_(prefix() + std::move(name)) {
  std::lock_guard lock(Sockets::get().mutex);
  Sockets::get().all.insert(&socket_);
}

HostLock::~HostLock() {
  std::lock_guard lock(Sockets::get().mutex);
  Sockets::get().all.erase(&socket_);
  socket_.reset();
}

bool HostLock::try_lock() {
  sockaddr_un address{AF_UNIX, {}};
  name_.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  std::lock_guard lock(Sockets::get().mutex);
  socket_.reset(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int number = socket_.get();
  if (number >= 0 && bind(number, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) {
    return true;
  }
  const int cause = errno;
  socket_.reset();
  if (cause == EADDRINUSE) return false;
  // In a sandbox that forbids sockets every process samples, and the reader picks one of them.
  if (cause == EACCES || cause == EPERM || cause == EAFNOSUPPORT || cause == ENOSYS) return true;
  throw Error(ErrorKind::kOther,
              "The lock that gives a GPU to one sampler could not be taken: " +
                  std::generic_category().message(cause) + "." +
                  (cause == EMFILE ? " Raise the limit on open files (ulimit -n)." : ""));
}

void HostLock::release() {
  std::lock_guard lock(Sockets::get().mutex);
  socket_.reset();
}

}  // namespace pynvmlx
