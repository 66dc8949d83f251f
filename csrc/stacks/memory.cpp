#include "stacks/memory.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

namespace pynvmlx::stacks {
namespace {

constexpr size_t kMostWindows = 64;

static_assert(sizeof(Span) == sizeof(iovec));

bool copy_spans(const Span* spans, size_t count, void* target) {
  iovec local{target, 0};
  for (size_t i = 0; i < count; ++i) local.iov_len += spans[i].bytes;
  // Any thread names the process, and the first may have ended.
  const long self = syscall(SYS_gettid);
  return syscall(SYS_process_vm_readv, self, &local, 1L, spans, count, 0L) ==
         static_cast<long>(local.iov_len);
}

}  // namespace

bool copy_safely(const std::vector<Span>& spans, void* target) {
  return copy_spans(spans.data(), spans.size(), target);
}

bool copy_span_safely(Span span, void* target) { return copy_spans(&span, 1, target); }

int copying_refusal() {
  char source = 0, target;
  return copy_safely({{reinterpret_cast<Address>(&source), 1}}, &target) ? 0 : errno;
}

const void* CopiedMemory::at(Address address, size_t bytes) {
  if (address < kPageBytes || address + bytes + kPageBytes < address) return nullptr;
  for (size_t i = used_; i-- > 0;) {
    const Window& window = windows_[i];
    if (window.start <= address && address + bytes <= window.start + window.bytes.size()) {
      return window.bytes.data() + (address - window.start);
    }
  }
  if (used_ == kMostWindows) forget();
  if (used_ == windows_.size()) windows_.emplace_back();
  Window& window = windows_[used_];
  window.start = address / block_bytes_ * block_bytes_;
  const Address end = (address + bytes + block_bytes_ - 1) / block_bytes_ * block_bytes_;
  window.bytes.resize(end - window.start);
  if (!copy_safely({{window.start, window.bytes.size()}}, window.bytes.data())) return nullptr;
  ++used_;
  return window.bytes.data() + (address - window.start);
}

}  // namespace pynvmlx::stacks
