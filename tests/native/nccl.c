/* NCCL's NVTX ranges and payloads. `launch` stands for the kernel. */
#include <nvtx3/nvToolsExtPayload.h>

static nvtxDomainHandle_t domain;

static void push(const char* name, const void* payload, size_t size) {
  if (!domain) domain = nvtxDomainCreateA("NCCL");
  nvtxPayloadData_t data = {NVTX_PAYLOAD_SCHEMA_ID_STATIC_START, size, payload};
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, name);
  if (size) {
    event.payloadType = NVTX_PAYLOAD_TYPE_EXT;
    event.reserved0 = 1;
    event.payload.ullValue = (uint64_t)&data;
  }
  nvtxDomainRangePushEx(domain, &event);
}

void call(const char* name, const void* payload, size_t size, void (*launch)(void)) {
  push(name, payload, size);
  launch();
  nvtxDomainRangePop(domain);
}

void initialize(const char* name, const void* payload, size_t size) {
  push(name, 0, 0);
  nvtxPayloadData_t data = {NVTX_PAYLOAD_SCHEMA_ID_STATIC_START, size, payload};
  nvtxRangePopPayload(domain, &data, 1);
}
