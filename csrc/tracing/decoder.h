#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>

#include "rows.h"
#include "storage/name_table.h"

namespace pynvmlx::tracing {

// The readable name of a kernel or an API call. `index` counts up from 0 in a session.
struct Label {
  std::string text;
  size_t index;
};

// Takes decoded rows. Their times and correlation ids are still CUPTI's own.
class RowReceiver {
 public:
  virtual void on_kernel(KernelsRow& row, const Label& name) = 0;
  virtual void on_graph(KernelsRow& row) = 0;
  virtual void on_memcpy(MemcpysRow& row) = 0;
  virtual void on_memset(MemsetsRow& row) = 0;
  virtual void on_call(ApiRow& row, const Label& name) = 0;
  virtual void on_allocation(AllocationsRow& row) = 0;

 protected:
  ~RowReceiver() = default;
};

// Reads activity buffers of any CUPTI from 12.0 on. Later records only add fields at the end, so
// it reads the layouts of 12.0 and lets CUPTI step from one record to the next.
class Decoder {
 public:
  void decode(uint8_t* buffer, size_t bytes, RowReceiver& receiver);

 private:
  const Label& kernel_name(const char* mangled);
  const Label& call_name(int domain, uint32_t id);
  const Label& add_label(std::string text);

  std::deque<Label> labels_;
  NameTable mangled_;
  std::deque<const Label*> label_of_mangled_;
  std::unordered_map<const char*, int32_t> mangled_at_;
  std::unordered_map<uint64_t, const Label*> calls_;
};

}  // namespace pynvmlx::tracing
