#include "tracing/activity/decoder.h"

#include <cxxabi.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <type_traits>

namespace pynvmlx::tracing {
namespace {

// "cudaMemcpyAsync_ptsz_v7000" is the call that programs spell cudaMemcpyAsync.
std::string without_suffixes(std::string name) {
  for (size_t at; (at = name.rfind('_')) != std::string::npos; name.resize(at)) {
    const std::string suffix = name.substr(at + 1);
    const bool is_version = suffix.size() > 1 && suffix[0] == 'v' &&
                            suffix.find_first_not_of("0123456789", 1) == std::string::npos;
    if (!is_version && suffix != "ptsz" && suffix != "ptds") break;
  }
  return name;
}

template <class Row, class Record>
Row work_row(const Record& record) {
  Row row;
  row.start_ns = record.start;
  row.end_ns = record.end;
  row.correlation = record.correlationId;
  row.device = record.deviceId;
  row.stream = record.streamId;
  if constexpr (!std::is_same_v<Record, CUpti_ActivityCdpKernel>) {
    if (record.graphId != 0) row.graph = record.graphId;
  }
  return row;
}

template <class Record>
KernelsRow kernel_row(const Record& record) {
  auto row = work_row<KernelsRow>(record);
  row.grid_x = record.gridX;
  row.grid_y = record.gridY;
  row.grid_z = record.gridZ;
  row.block_x = record.blockX;
  row.block_y = record.blockY;
  row.block_z = record.blockZ;
  row.registers = record.registersPerThread;
  row.static_shared = record.staticSharedMemory;
  row.dynamic_shared = record.dynamicSharedMemory;
  return row;
}

int32_t known_or_missing(int32_t kind) { return kind == 0 ? -1 : kind; }

template <class Record>
MemcpysRow copy_row(const Record& record) {
  auto row = work_row<MemcpysRow>(record);
  row.bytes = record.bytes;
  row.direction = known_or_missing(record.copyKind);
  row.src_kind = known_or_missing(record.srcKind);
  row.dst_kind = known_or_missing(record.dstKind);
  return row;
}

MemcpysRow peer_copy_row(const CUpti_ActivityMemcpyPtoP4& record) {
  MemcpysRow row = copy_row(record);
  row.src_device = record.srcDeviceId;
  row.dst_device = record.dstDeviceId;
  return row;
}

MemsetsRow memset_row(const CUpti_ActivityMemset4& record) {
  auto row = work_row<MemsetsRow>(record);
  row.bytes = record.bytes;
  row.memory_kind = known_or_missing(record.memoryKind);
  return row;
}

ApiRow call_row(const CUpti_ActivityAPI& record) {
  ApiRow row;
  row.start_ns = record.start;
  row.end_ns = record.end;
  row.correlation = record.correlationId;
  row.thread = record.threadId;
  row.status = record.returnValue;
  return row;
}

AllocationsRow allocation_row(const CUpti_ActivityMemory3& record) {
  AllocationsRow row;
  row.time_ns = record.timestamp;
  row.correlation = record.correlationId;
  row.address = record.address;
  row.bytes = record.bytes;
  row.device = record.deviceId;
  if (record.isAsync) row.stream = record.streamId;
  row.memory_kind = known_or_missing(record.memoryKind);
  row.freed = record.memoryOperationType == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE;
  return row;
}

template <class Record>
const Record& as(const CUpti_Activity& record) {
  return reinterpret_cast<const Record&>(record);
}

bool is_kernel(const CUpti_Activity& record) {
  return record.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ||
         record.kind == CUPTI_ACTIVITY_KIND_KERNEL;
}

// Shows it the record in its own layout, if that is of work on the GPU.
template <class Visit>
auto visit_work(const CUpti_Activity& record, Visit visit)
    -> std::optional<decltype(visit(CUpti_ActivityKernel9{}))> {
  if (is_kernel(record)) return visit(as<CUpti_ActivityKernel9>(record));
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_CDP_KERNEL:
      return visit(as<CUpti_ActivityCdpKernel>(record));
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
      return visit(as<CUpti_ActivityGraphTrace>(record));
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return visit(as<CUpti_ActivityMemcpy5>(record));
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return visit(as<CUpti_ActivityMemcpyPtoP4>(record));
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return visit(as<CUpti_ActivityMemset4>(record));
    default:
      return std::nullopt;
  }
}

}  // namespace

std::string demangle(const char* name) {
  // The demangler also reads bare types, and would turn a kernel called "f" into "float".
  if (std::strncmp(name, "_Z", 2) != 0) return name;
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return readable ? readable.get() : name;
}

std::optional<Work> work_of(const CUpti_Activity& record) {
  return visit_work(
      record, [](const auto& own) { return Work{own.deviceId, own.streamId, own.correlationId}; });
}

std::pair<uint64_t, uint64_t> times_of(const CUpti_Activity& record) {
  const auto start_and_end = [](const auto& own) { return std::pair(+own.start, +own.end); };
  if (const auto times = visit_work(record, start_and_end)) return *times;
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return start_and_end(as<CUpti_ActivityAPI>(record));
    case CUPTI_ACTIVITY_KIND_MEMORY2: {
      const uint64_t time = as<CUpti_ActivityMemory3>(record).timestamp;
      return {time, time};
    }
    default:
      return {};
  }
}

const Label* Decoder::decode_kernel(const CUpti_Activity& record, KernelsRow& row) {
  const auto decode = [&](const auto& own) {
    row = kernel_row(own);
    return &kernel_name(own.name);
  };
  if (is_kernel(record)) return decode(as<CUpti_ActivityKernel9>(record));
  // Before Volta, CUPTI reports the kernels that other kernels launch.
  if (record.kind != CUPTI_ACTIVITY_KIND_CDP_KERNEL) return nullptr;
  return decode(as<CUpti_ActivityCdpKernel>(record));
}

void Decoder::decode(const CUpti_Activity& record, RowReceiver& receiver) {
  if (KernelsRow row; const Label* name = decode_kernel(record, row)) {
    return receiver.on_kernel(
        row, *name, is_kernel(record) ? as<CUpti_ActivityKernel9>(record).graphNodeId : 0);
  }
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE: {
      auto row = work_row<KernelsRow>(as<CUpti_ActivityGraphTrace>(record));
      return receiver.on_graph(row);
    }
    case CUPTI_ACTIVITY_KIND_MEMCPY: {
      MemcpysRow row = copy_row(as<CUpti_ActivityMemcpy5>(record));
      return receiver.on_memcpy(row, as<CUpti_ActivityMemcpy5>(record).graphNodeId);
    }
    case CUPTI_ACTIVITY_KIND_MEMCPY2: {
      MemcpysRow row = peer_copy_row(as<CUpti_ActivityMemcpyPtoP4>(record));
      return receiver.on_memcpy(row, as<CUpti_ActivityMemcpyPtoP4>(record).graphNodeId);
    }
    case CUPTI_ACTIVITY_KIND_MEMSET: {
      MemsetsRow row = memset_row(as<CUpti_ActivityMemset4>(record));
      return receiver.on_memset(row, as<CUpti_ActivityMemset4>(record).graphNodeId);
    }
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER: {
      const auto& call = as<CUpti_ActivityAPI>(record);
      const int domain = call.kind == CUPTI_ACTIVITY_KIND_RUNTIME ? CUPTI_CB_DOMAIN_RUNTIME_API
                                                                  : CUPTI_CB_DOMAIN_DRIVER_API;
      ApiRow row = call_row(call);
      return receiver.on_call(row, call_name(domain, call.cbid));
    }
    case CUPTI_ACTIVITY_KIND_MEMORY2: {
      AllocationsRow row = allocation_row(as<CUpti_ActivityMemory3>(record));
      return receiver.on_allocation(row);
    }
    default:
      return;
  }
}

const Label& Decoder::add_label(std::string text) {
  return labels_.emplace_back(Label{std::move(text), labels_.size()});
}

// Records of one kernel share one string, so its address finds the label quickly. The text is
// still compared, because nothing promises that CUPTI never reuses an address.
const Label& Decoder::kernel_name(const char* mangled) {
  if (!mangled) mangled = "(unnamed kernel)";
  int32_t& id = mangled_at_.try_emplace(mangled, -1).first->second;
  if (id < 0 || std::strcmp(mangled_[id].c_str(), mangled) != 0) {
    id = mangled_.find(mangled);
    if (id < 0) {
      label_of_mangled_.resize(mangled_.size() + 1);
      label_of_mangled_.back() = &add_label(demangle(mangled));
      id = mangled_.add(mangled);
    }
  }
  return *label_of_mangled_[id];
}

const Label& Decoder::call_name(int domain, uint32_t id) {
  const Label*& label = calls_[uint64_t(domain) << 32 | id];
  if (!label) {
    const char* name = nullptr;
    cupti::api.GetCallbackName(static_cast<CUpti_CallbackDomain>(domain), id, &name);
    label = &add_label(name ? without_suffixes(name) : "CUDA call " + std::to_string(id));
  }
  return *label;
}

}  // namespace pynvmlx::tracing
