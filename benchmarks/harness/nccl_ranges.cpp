// The NVTX range that NCCL opens around each all-reduce, with its payload.

#include <nvtx3/nvToolsExtPayload.h>

#include <cstdint>

extern "C" void open_ranges(const char* domain_name, int count) {
  const nvtxDomainHandle_t domain = nvtxDomainCreateA(domain_name);
  const uint64_t communicator_bytes_and_operation[] = {7, 1 << 20, 0};
  const nvtxPayloadData_t payload = {NVTX_PAYLOAD_SCHEMA_ID_STATIC_START,
                                     sizeof communicator_bytes_and_operation,
                                     communicator_bytes_and_operation};
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, "ncclAllReduce");
  event.payloadType = NVTX_PAYLOAD_TYPE_EXT;
  event.reserved0 = 1;
  event.payload.ullValue = reinterpret_cast<uint64_t>(&payload);
  for (int i = 0; i < count; ++i) {
    nvtxDomainRangePushEx(domain, &event);
    nvtxDomainRangePop(domain);
  }
}
