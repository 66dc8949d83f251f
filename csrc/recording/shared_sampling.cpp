#include "recording/shared_sampling.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <mutex>
#include <set>

namespace pynvmlx::recording {
namespace {

// Seconds' worth at the highest rate; it is read every second.
constexpr size_t kRingBytes = 4 << 20;

// A forked child, such as a data loader, would otherwise keep its parent's leases alive.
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

}  // namespace

Lease::Lease(std::string name) : name_("pynvmlx/" + std::move(name)) {
  std::lock_guard lock(Sockets::get().mutex);
  Sockets::get().all.insert(&socket_);
}

Lease::~Lease() {
  std::lock_guard lock(Sockets::get().mutex);
  Sockets::get().all.erase(&socket_);
  socket_.reset();
}

bool Lease::try_to_take() {
  sockaddr_un address{AF_UNIX, {}};
  name_.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  std::lock_guard lock(Sockets::get().mutex);
  socket_.reset(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) return true;
  socket_.reset();
  return errno != EADDRINUSE;  // Where sockets are forbidden all sample, and the reader picks one.
}

void Lease::release() {
  std::lock_guard lock(Sockets::get().mutex);
  socket_.reset();
}

SharedSampling::SharedSampling(const Settings& settings, const std::vector<Gpu>& gpus)
    : settings_(settings), layout_{{{"time_ns", "i8", 0, true}, {"device", "i8", 8}}, 16} {
  for (const std::string& metric : settings.metrics) {
    layout_.columns.push_back({metric.c_str(), "f8", layout_.row_bytes});
    layout_.row_bytes += sizeof(double);
  }
  for (const Gpu& gpu : gpus) shares_.emplace_back(settings.run, gpu);
}

std::vector<std::string> SharedSampling::take_over_free_gpus() {
  std::vector<std::string> problems;
  for (size_t index = 0; index < shares_.size(); ++index) {
    Share& share = shares_[index];
    if (share.was_tried || !share.lease.try_to_take()) continue;
    share.was_tried = true;
    sampling::SamplerOptions options{{int(index)}, {share.uuid}, settings_.metrics, settings_.hz};
    options.max_bytes = kRingBytes;
    try {
      share.sampler = std::make_unique<sampling::Sampler>(options);
    } catch (const std::exception& error) {
      share.lease.release();
      problems.push_back("A GPU of " + host_name() + " is not sampled. " + error.what());
    }
  }
  return problems;
}

void SharedSampling::stop() {
  for (Share& share : shares_) {
    share.was_tried = true;
    if (share.sampler) share.sampler->stop();
    share.lease.release();
  }
}

std::string SharedSampling::read() {
  std::string rows;
  for (const Share& share : shares_) {
    if (!share.sampler) continue;
    const Block block = share.sampler->read();
    rows.append(block.data(), block.size());
  }
  return rows;
}

sampling::SamplerStats SharedSampling::stats() const {
  sampling::SamplerStats total;
  for (const Share& share : shares_) {
    if (!share.sampler) continue;
    const sampling::SamplerStats stats = share.sampler->stats();
    total.missed += stats.missed;
    total.overwritten += stats.overwritten;
    total.errors += stats.errors;
  }
  return total;
}

}  // namespace pynvmlx::recording
