#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <unordered_map>

#include "drivers/cupti_api.h"
#include "rows.h"
#include "storage/name_table.h"

namespace pynvmlx::tracing {

// The readable name of a kernel or an API call. `index` counts up from 0 in a session.
struct Label {
  std::string text;
  size_t index;
};

std::string demangle(const char* name);

// Takes decoded rows. Their times and correlation ids are still CUPTI's own, and so is the
// id of a graph's node, which is 0 outside a graph.
class RowReceiver {
 public:
  virtual void on_kernel(KernelsRow& row, const Label& name, uint64_t node) = 0;
  virtual void on_graph(KernelsRow& row) = 0;
  virtual void on_memcpy(MemcpysRow& row, uint64_t node) = 0;
  virtual void on_memset(MemsetsRow& row, uint64_t node) = 0;
  virtual void on_call(ApiRow& row, const Label& name) = 0;
  virtual void on_allocation(AllocationsRow& row) = 0;

 protected:
  ~RowReceiver() = default;
};

// CUPTI sets this in a record's kind until its work is done.
constexpr uint32_t kIncomplete = 1u << 31;

// CUPTI steps from one record to the next, since their sizes grow from version to version.
// The part of a buffer that is not yet used is zeros.
template <class Visit>
void for_each_record(uint8_t* buffer, size_t bytes, Visit visit) {
  CUpti_Activity* record = nullptr;
  for (size_t index = 0;
       bytes && cupti::api.ActivityGetNextRecord(buffer, bytes, &record) == CUPTI_SUCCESS &&
       record->kind != CUPTI_ACTIVITY_KIND_INVALID;
       ++index) {
    visit(index, *record);
  }
}

// A record's start and end, by CUPTI's clock; zeros if it is of a kind that we do not read.
std::pair<uint64_t, uint64_t> times_of(const CUpti_Activity& record);

struct Work {
  uint32_t device, stream, correlation;
};

// Nothing unless it is the record of a kernel, a graph, a copy or a memset.
std::optional<Work> work_of(const CUpti_Activity& record);

// Reads the records of any CUPTI from 12.0 on. Later ones only add fields at the end, so it reads
// the layouts of 12.0.
class Decoder {
 public:
  void decode(const CUpti_Activity& record, RowReceiver& receiver);

  // Returns the name; null if the record is not a kernel's.
  const Label* decode_kernel(const CUpti_Activity& record, KernelsRow& row);

  const Label& call_name(int domain, uint32_t id);

 private:
  const Label& kernel_name(const char* mangled);
  const Label& add_label(std::string text);

  std::deque<Label> labels_;
  NameTable mangled_;
  std::deque<const Label*> label_of_mangled_;
  std::unordered_map<const char*, int32_t> mangled_at_;
  std::unordered_map<uint64_t, const Label*> calls_;
};

}  // namespace pynvmlx::tracing
