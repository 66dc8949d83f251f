#pragma once

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExtPayload.h>

#include <array>
#include <string>
#include <string_view>

// The schemas that describe the structured payloads of NVTX's events.
namespace pynvmlx::tracing::nvtx {

// Those of one event. They are the caller's memory, and last only for its call.
struct Payloads {
  static Payloads of(const nvtxEventAttributes_t* event);

  const nvtxPayloadData_t* data = nullptr;
  size_t count = 0;
};

// Each returns the id by which payloads and other schemas name it, or 0 if it was not taken.
uint64_t register_schema(nvtxDomainHandle_t domain, const nvtxPayloadSchemaAttr_t* schema) noexcept;
uint64_t register_enum(nvtxDomainHandle_t domain, const nvtxPayloadEnumAttr_t* type) noexcept;

using Strings = std::array<const std::string*, 3>;

// Reads the registered strings in the entries of three names. It belongs to one thread, and looks
// their places up only when the schema changes.
class StringReader {
 public:
  constexpr explicit StringReader(std::array<std::string_view, 3> names) : names_(names) {}

  // An entry that is missing or null gives null.
  Strings read(const void* domain, Payloads payloads);

 private:
  bool look_up(const void* domain, uint64_t schema_id);

  const void* domain_ = nullptr;
  uint64_t schema_id_ = 0;
  std::array<size_t, 3> offsets_{SIZE_MAX, SIZE_MAX, SIZE_MAX};
  std::array<std::string_view, 3> names_;
};

// The entry that is marked as the event's message, or else the name of a payload's schema.
std::string message_of(const void* domain, Payloads payloads);

}  // namespace pynvmlx::tracing::nvtx
