// The core as an NVTX tool. It feeds the host event queue and never touches CUPTI, so the
// pointers that libraries keep to it stay good after cuptiFinalize.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

#include "hooks/nccl.h"
#include "hooks/nvtx_schemas.h"
#include "hooks/nvtx_strings.h"
#include "hooks/xla.h"
#include "tracing/host/host_events.h"

namespace pynvmlx::tracing {
namespace {

using host_events::wants_ranges;
using nvtx::Payloads;
using nvtx::to_text;
using Attributes = const nvtxEventAttributes_t*;

template <class Handle, class Character>
Handle intern(const Character* text) noexcept try {
  const std::string* kept = nvtx::intern(std::string(to_text(text)));
  return reinterpret_cast<Handle>(const_cast<std::string*>(kept));
} catch (const std::bad_alloc&) {
  return nullptr;
}

template <class Character>
int64_t note(HostEvent::Kind kind, const void* domain, const Character* text) noexcept try {
  return wants_ranges() ? host_events::note_range(kind, domain, to_text(text)) : 0;
} catch (const std::bad_alloc&) {
  return host_events::note_range(kind, domain, "");
}

int64_t note(HostEvent::Kind kind, const void* domain, Payloads payloads) noexcept try {
  if (!wants_ranges()) return 0;
  return host_events::note_range(kind, domain, nvtx::message_of(domain, payloads));
} catch (const std::bad_alloc&) {
  return host_events::note_range(kind, domain, "");
}

int64_t note(HostEvent::Kind kind, const void* domain, Attributes event) noexcept {
  if (!wants_ranges()) return 0;
  switch (event ? event->messageType : 0) {
    case NVTX_MESSAGE_TYPE_ASCII:
      return note(kind, domain, event->message.ascii);
    case NVTX_MESSAGE_TYPE_UNICODE:
      return note(kind, domain, event->message.unicode);
    case NVTX_MESSAGE_TYPE_REGISTERED: {
      const std::string_view name = nvtx::text_of_handle(event->message.registered);
      return host_events::note_range(kind, domain, name,
                                     hooks::xla::origin_of(domain, name, Payloads::of(event)));
    }
    default:
      return note(kind, domain, Payloads::of(event));
  }
}

// With no tool, NVTX answers that it does not count the depth of ranges; nor do we.
int domain_pop(nvtxDomainHandle_t domain) {
  host_events::note_pop(domain);
  return NVTX_NO_PUSH_POP_TRACKING;
}

template <class Message>
int domain_push(nvtxDomainHandle_t domain, Message message) {
  note(HostEvent::kPush, domain, message);
  if constexpr (std::is_same_v<Message, Attributes>) {
    if (hooks::nccl::is_domain(domain) && message &&
        message->messageType == NVTX_MESSAGE_TYPE_REGISTERED) {
      hooks::nccl::on_push(nvtx::text_of_handle(message->message.registered),
                           Payloads::of(message));
    }
  }
  return NVTX_NO_PUSH_POP_TRACKING;
}

template <class Message>
nvtxRangeId_t domain_start(nvtxDomainHandle_t domain, Message message) {
  return note(HostEvent::kStart, domain, message);
}

template <class Message>
void domain_mark(nvtxDomainHandle_t domain, Message message) {
  note(HostEvent::kMark, domain, message);
}

void domain_end(nvtxDomainHandle_t, nvtxRangeId_t id) { host_events::note_end(id); }

template <class Character>
nvtxStringHandle_t register_string(nvtxDomainHandle_t, const Character* text) {
  return intern<nvtxStringHandle_t>(text);
}

// The same calls, in the default domain.
template <class Message>
int push(Message message) {
  return domain_push(nullptr, message);
}

template <class Message>
nvtxRangeId_t start(Message message) {
  return domain_start(nullptr, message);
}

template <class Message>
void mark(Message message) {
  domain_mark(nullptr, message);
}

int pop() { return domain_pop(nullptr); }

void end(nvtxRangeId_t id) { domain_end(nullptr, id); }

// One library's table of NVTX functions. What we leave unset, NVTX turns into a no-op.
class Slots {
 public:
  Slots(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (!callbacks.GetModuleFunctionTable(module, &table_, &size_)) size_ = 0;
  }

  template <class Pointer>
  void set(unsigned id, Pointer function) const {
    if (id < size_ && table_[id]) *table_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  }

 private:
  NvtxFunctionTable table_ = nullptr;
  unsigned size_ = 0;
};

void attach(const NvtxExportTableCallbacks& callbacks) {
#define HOOK(slots, module, name, function) \
  slots.set<nvtx##name##_impl_fntype>(NVTX_CBID_##module##_##name, function)
  const Slots core(callbacks, NVTX_CB_MODULE_CORE);
  HOOK(core, CORE, MarkEx, mark);
  HOOK(core, CORE, MarkA, mark);
  HOOK(core, CORE, MarkW, mark);
  HOOK(core, CORE, RangeStartEx, start);
  HOOK(core, CORE, RangeStartA, start);
  HOOK(core, CORE, RangeStartW, start);
  HOOK(core, CORE, RangeEnd, end);
  HOOK(core, CORE, RangePushEx, push);
  HOOK(core, CORE, RangePushA, push);
  HOOK(core, CORE, RangePushW, push);
  HOOK(core, CORE, RangePop, pop);
  const Slots domains(callbacks, NVTX_CB_MODULE_CORE2);
  HOOK(domains, CORE2, DomainMarkEx, domain_mark);
  HOOK(domains, CORE2, DomainRangeStartEx, domain_start);
  HOOK(domains, CORE2, DomainRangeEnd, domain_end);
  HOOK(domains, CORE2, DomainRangePushEx, domain_push);
  HOOK(domains, CORE2, DomainRangePop, domain_pop);
  HOOK(domains, CORE2, DomainRegisterStringA, register_string);
  HOOK(domains, CORE2, DomainRegisterStringW, register_string);
  HOOK(domains, CORE2, DomainCreateA, intern<nvtxDomainHandle_t>);
  HOOK(domains, CORE2, DomainCreateW, intern<nvtxDomainHandle_t>);
#undef HOOK
}

// The payload extension has calls of its own for ranges and marks. A library may mix them with the
// others: NCCL pushes a range in the usual way, and pops it with a payload.
void attach(const nvtxExtModuleSegment_t& slots, bool reads_schemas) {
  using Domain = nvtxDomainHandle_t;
  using Data = const nvtxPayloadData_t*;
#define HOOK(name, ...)                                                               \
  if (NVTX3EXT_CBID_##name < slots.slotCount) {                                       \
    decltype(&name) function = __VA_ARGS__;                                           \
    slots.functionSlots[NVTX3EXT_CBID_##name] = reinterpret_cast<intptr_t>(function); \
  }
  if (reads_schemas) {
    HOOK(nvtxPayloadSchemaRegister, nvtx::register_schema);
    HOOK(nvtxPayloadEnumRegister, nvtx::register_enum);
  }
  HOOK(nvtxMarkPayload,
       [](Domain domain, Data data, size_t count) { domain_mark(domain, Payloads{data, count}); });
  HOOK(nvtxRangePushPayload, [](Domain domain, Data data, size_t count) {
    return domain_push(domain, Payloads{data, count});
  });
  HOOK(nvtxRangePopPayload, [](Domain domain, Data data, size_t count) {
    if (hooks::nccl::is_domain(domain)) hooks::nccl::on_pop({data, count});
    return domain_pop(domain);
  });
  HOOK(nvtxRangeStartPayload, [](Domain domain, Data data, size_t count) {
    return domain_start(domain, Payloads{data, count});
  });
  HOOK(nvtxRangeEndPayload,
       [](Domain domain, nvtxRangeId_t id, Data, size_t) { domain_end(domain, id); });
  // Tracing may begin at any time, and a library may remember the answer.
  HOOK(nvtxDomainIsEnabled, [](Domain) -> uint8_t { return 1; });
#undef HOOK
}

}  // namespace
}  // namespace pynvmlx::tracing

// Each library that uses NVTX calls this once, if NVTX_INJECTION64_PATH names the core.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_export_table(NVTX_ETID_CALLBACKS));
  if (!callbacks) return 0;
  pynvmlx::tracing::attach(*callbacks);
  return 1;
}

// And this once for each of NVTX's extensions that it uses. Those that we leave alone do nothing.
// NVTX's header hides the argument's type, and with it any function that does not say otherwise.
extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtxExtension(
    nvtxExtModuleInfo_t* module) {
  // NCCL has the version before the header's. Its calls are the same, but under that one number the
  // entries of a schema have had two sizes.
  constexpr uint16_t kEarlierVersion = 0x0103;
  const bool is_current = module->compatId == NVTX_EXT_PAYLOAD_COMPATID;
  if (module->moduleId == NVTX_EXT_PAYLOAD_MODULEID && module->segmentsCount > 0 &&
      (is_current || module->compatId == kEarlierVersion)) {
    pynvmlx::tracing::attach(module->segments[0], is_current);
  }
  return 1;
}
