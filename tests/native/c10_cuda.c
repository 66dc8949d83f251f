// Stands in for PyTorch's libc10_cuda.so: a caching allocator that reports as the real one does.
// Each segment is twice the block that it is for, and is reused only for that size.

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct {
  int8_t type, index;
} Device;

void report(void*, int64_t, size_t, size_t,
            Device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void report_failure(int64_t, size_t, size_t,
                    Device) __asm__("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");

int64_t allocated, reserved, peak, reported, is_silent;

// PyTorch has these two in libc10.so, which makes no difference to the table of imports.
void report(void* block, int64_t bytes, size_t all, size_t pool, Device device) {
  reported += bytes;
}
void report_failure(int64_t bytes, size_t all, size_t pool, Device device) {}

static const Device kFirstGpu = {1, 0};
static struct Segment {
  void* address;
  int64_t bytes;
  int is_used;
} segments[4096];
static int count;

static void* driver(const char* name) {
  const char* path = getenv("PYNVMLX_CUDA_LIBRARY");
  return dlsym(dlopen(path ? path : "libcuda.so.1", RTLD_NOW), name);
}

void empty_cache(void) {
  for (int at = count - 1; at >= 0; --at) {
    if (segments[at].is_used) continue;
    ((int (*)(void*))driver("cuMemFree_v2"))(segments[at].address);
    reserved -= 2 * segments[at].bytes;
    segments[at] = segments[--count];
  }
}

void* allocate(int64_t bytes) {
  struct Segment* own = segments;
  while (own < segments + count && (own->is_used || own->bytes != bytes)) ++own;
  if (own == segments + count) {
    int (*reserve)(void**, size_t) = driver("cuMemAlloc_v2");
    void* address;
    if (reserve(&address, 2 * bytes) != 0 && (empty_cache(), reserve(&address, 2 * bytes) != 0)) {
      report_failure(bytes, allocated, reserved, kFirstGpu);
      return 0;
    }
    *(own = &segments[count++]) = (struct Segment){address, bytes};
    reserved += 2 * bytes;
  }
  own->is_used = 1;
  if ((allocated += bytes) > peak) peak = allocated;
  if (!is_silent) report(own->address, bytes, allocated, reserved, kFirstGpu);
  return own->address;
}

void release(void* address) {
  struct Segment* own = segments;
  while (own->address != address) ++own;
  own->is_used = 0;
  allocated -= own->bytes;
  if (!is_silent) report(address, -own->bytes, allocated, reserved, kFirstGpu);
}
