#include "hooks/nvtx_schemas.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "base/fork_lock.h"
#include "hooks/nvtx_strings.h"

namespace pynvmlx::tracing::nvtx {
namespace {

constexpr size_t kMostSchemas = 1 << 16;
constexpr uint64_t kLongestArray = 1 << 24;

// A size of 0 means that it is not known, or that it depends on the payload.
struct Shape {
  size_t size = 0, alignment = 1;
};

struct Schema {
  std::string name;
  Shape shape;
  std::optional<nvtxPayloadSchemaEntry_t> message;      // Its offset is filled in.
  std::vector<std::pair<std::string, size_t>> strings;  // The names and offsets of registered ones.
};

std::mutex mutex;
auto& schemas = *new std::map<std::pair<const void*, uint64_t>, Schema>;
uint64_t next_id = NVTX_PAYLOAD_SCHEMA_ID_DYNAMIC_START;
[[maybe_unused]] const bool fork_handler = lock_during_forks<mutex>();

#define TYPE(name) NVTX_PAYLOAD_ENTRY_TYPE_##name

// Of a string, the size of one code unit.
size_t size_of_predefined(uint64_t type) {
  const auto is_any = [&](std::initializer_list<uint64_t> types) {
    return std::find(types.begin(), types.end(), type) != types.end();
  };
  if (is_any({TYPE(CHAR), TYPE(UCHAR), TYPE(INT8), TYPE(UINT8), TYPE(CHAR8), TYPE(BYTE),
              TYPE(CSTRING), TYPE(CSTRING_UTF8)})) {
    return 1;
  }
  if (is_any({TYPE(SHORT), TYPE(USHORT), TYPE(INT16), TYPE(UINT16), TYPE(CHAR16), TYPE(FLOAT16),
              TYPE(BF16), TYPE(CSTRING_UTF16)})) {
    return 2;
  }
  if (is_any({TYPE(INT), TYPE(UINT), TYPE(INT32), TYPE(UINT32), TYPE(FLOAT), TYPE(WCHAR),
              TYPE(CHAR32), TYPE(FLOAT32), TYPE(TF32), TYPE(CATEGORY), TYPE(COLOR_ARGB),
              TYPE(PID_UINT32), TYPE(TID_UINT32), TYPE(CSTRING_UTF32)})) {
    return 4;
  }
  if (is_any({TYPE(LONG), TYPE(ULONG), TYPE(LONGLONG), TYPE(ULONGLONG), TYPE(INT64), TYPE(UINT64),
              TYPE(DOUBLE), TYPE(SIZE), TYPE(ADDRESS), TYPE(FLOAT64), TYPE(RANGE_ID),
              TYPE(SCOPE_ID), TYPE(PID_UINT64), TYPE(TID_UINT64),
              TYPE(NVTX_REGISTERED_STRING_HANDLE)})) {
    return 8;
  }
  return is_any({TYPE(LONGDOUBLE), TYPE(INT128), TYPE(UINT128), TYPE(FLOAT128)}) ? 16 : 0;
}

bool is_string(uint64_t type) { return TYPE(CSTRING) <= type && type <= TYPE(CSTRING_UTF32); }

// A dynamic schema has a string of no stated length in place; a static one points to it.
bool is_pointer(const nvtxPayloadSchemaEntry_t& entry, bool is_static) {
  return entry.flags & (NVTX_PAYLOAD_ENTRY_FLAG_POINTER | NVTX_PAYLOAD_ENTRY_FLAG_DEEP_COPY) ||
         (is_static && is_string(entry.type) && entry.arrayOrUnionDetail == 0);
}

constexpr uint64_t kIsOffset =
    NVTX_PAYLOAD_ENTRY_FLAG_OFFSET_FROM_BASE | NVTX_PAYLOAD_ENTRY_FLAG_OFFSET_FROM_HERE;

Shape shape_of(const void* domain, const nvtxPayloadSchemaEntry_t& entry) {
  if (entry.flags & (NVTX_PAYLOAD_ENTRY_FLAG_POINTER | kIsOffset)) return {8, 8};
  const size_t size = size_of_predefined(entry.type);
  Shape shape{size, std::max<size_t>(size, 1)};
  if (const auto known = schemas.find({domain, entry.type}); known != schemas.end()) {
    shape = known->second.shape;
  }
  const uint64_t array = NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_TYPE(entry.flags);
  const bool has_length =
      array ? array == NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE : is_string(entry.type);
  if (has_length) shape.size *= std::min(entry.arrayOrUnionDetail, kLongestArray);
  if (array && !has_length) shape.size = 0;
  return shape;
}

size_t rounded_up(size_t offset, size_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

// Entries that state no offset lie as in a C struct.
Schema lay_out(const void* domain, const nvtxPayloadSchemaAttr_t& given) {
#define HAS(field) (given.fieldMask & NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_##field)
  Schema schema;
  if (HAS(NAME)) schema.name = to_text(given.name);
  const bool is_static = given.type == NVTX_PAYLOAD_SCHEMA_TYPE_STATIC;
  const bool is_struct = is_static || given.type == NVTX_PAYLOAD_SCHEMA_TYPE_DYNAMIC;
  const size_t packing = HAS(ALIGNMENT) && given.packAlign ? given.packAlign : SIZE_MAX;
  std::optional<size_t> end = 0;  // Of the entry before, if that is known.
  for (size_t i = 0; is_struct && HAS(ENTRIES) && given.entries; ++i) {
    // Without their number, an entry of no type ends the list.
    if (HAS(NUM_ENTRIES) ? i == given.numEntries : given.entries[i].type == TYPE(INVALID)) break;
    nvtxPayloadSchemaEntry_t entry = given.entries[i];
    if (is_pointer(entry, is_static) && !(entry.flags & kIsOffset))
      entry.flags |= NVTX_PAYLOAD_ENTRY_FLAG_POINTER;
    const Shape shape = shape_of(domain, entry);
    const size_t alignment = std::min(shape.alignment, packing);
    schema.shape.alignment = std::max(schema.shape.alignment, alignment);
    if (entry.offset == 0 && !end) continue;
    if (entry.offset == 0) entry.offset = rounded_up(*end, alignment);
    end = shape.size ? std::optional(entry.offset + shape.size) : std::nullopt;
    if (entry.flags & NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE) schema.message = entry;
    if (entry.type == TYPE(NVTX_REGISTERED_STRING_HANDLE) && entry.flags == 0) {
      schema.strings.emplace_back(to_text(entry.name), entry.offset);
    }
  }
  if (is_static && end) schema.shape.size = rounded_up(*end, schema.shape.alignment);
  if (is_static && HAS(STATIC_SIZE)) schema.shape.size = given.payloadStaticSize;
  return schema;
#undef HAS
}

uint64_t keep(const void* domain, uint64_t wanted_id, Schema schema) {
  if (schemas.size() >= kMostSchemas) return 0;
  const uint64_t id = wanted_id >= NVTX_PAYLOAD_SCHEMA_ID_STATIC_START ? wanted_id : next_id++;
  schemas[{domain, id}] = std::move(schema);
  return id;
}

// It ends at a zero, or after that many code units.
std::string read_string(const char* start, uint64_t type, size_t most_units) {
  const size_t width = size_of_predefined(type);
  if (width == 1) return std::string(start, strnlen(start, most_units));
  std::string text;
  for (size_t i = 0; i < most_units; ++i) {
    uint32_t unit = 0;
    std::memcpy(&unit, start + i * width, width);
    if (unit == 0) break;
    if (uint16_t low;
        width == 2 && unit >> 10 == 0x36 && i + 1 < most_units) {  // A surrogate pair.
      std::memcpy(&low, start + ++i * width, width);
      unit = 0x10000 + ((unit & 0x3FF) << 10) + (low & 0x3FF);
    }
    append_utf8(text, unit);
  }
  return text;
}

std::string read_message(const nvtxPayloadSchemaEntry_t& entry, const nvtxPayloadData_t& data) {
  if (!data.payload || entry.offset >= data.size || entry.flags & kIsOffset) return "";
  const char* start = static_cast<const char*>(data.payload) + entry.offset;
  const size_t room = data.size - entry.offset;
  const bool is_handle = entry.type == TYPE(NVTX_REGISTERED_STRING_HANDLE);
  if (is_handle ? entry.flags & NVTX_PAYLOAD_ENTRY_FLAG_POINTER : !is_string(entry.type)) return "";
  // One whose length stands in another entry may have no end that we could find.
  const uint64_t array = NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_TYPE(entry.flags);
  if (array > NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_ZERO_TERMINATED) return "";
  const size_t length = entry.arrayOrUnionDetail ? entry.arrayOrUnionDetail : kLongestArray;
  if (!is_handle && !(entry.flags & NVTX_PAYLOAD_ENTRY_FLAG_POINTER)) {
    return read_string(start, entry.type, std::min(length, room / size_of_predefined(entry.type)));
  }
  const char* target = nullptr;
  if (room >= sizeof target) std::memcpy(&target, start, sizeof target);
  if (is_handle) return std::string(text_of_handle(target));
  return target ? read_string(target, entry.type, length) : "";
}

#undef TYPE

}  // namespace

Payloads Payloads::of(const nvtxEventAttributes_t* event) {
  if (!event || event->payloadType != NVTX_PAYLOAD_TYPE_EXT || event->reserved0 < 0) return {};
  return {reinterpret_cast<const nvtxPayloadData_t*>(event->payload.ullValue),
          size_t(event->reserved0)};
}

uint64_t register_schema(nvtxDomainHandle_t domain, const nvtxPayloadSchemaAttr_t* schema) noexcept
    try {
  if (!schema) return 0;
  const bool has_id = schema->fieldMask & NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID;
  std::lock_guard lock(mutex);
  return keep(domain, has_id ? schema->schemaId : 0, lay_out(domain, *schema));
} catch (const std::bad_alloc&) {
  return 0;
}

uint64_t register_enum(nvtxDomainHandle_t domain, const nvtxPayloadEnumAttr_t* type) noexcept try {
  if (!type) return 0;
  const bool has_id = type->fieldMask & NVTX_PAYLOAD_ENUM_ATTR_FIELD_SCHEMA_ID;
  const size_t size = type->fieldMask & NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE ? type->sizeOfEnum : 0;
  std::lock_guard lock(mutex);
  return keep(domain, has_id ? type->schemaId : 0, {"", {size, std::max<size_t>(size, 1)}, {}, {}});
} catch (const std::bad_alloc&) {
  return 0;
}

bool StringReader::look_up(const void* domain, uint64_t schema_id) {
  std::lock_guard lock(mutex);
  const auto known = schemas.find({domain, schema_id});
  if (known == schemas.end()) return false;
  domain_ = domain;
  schema_id_ = schema_id;
  offsets_.fill(SIZE_MAX);
  for (const auto& [name, offset] : known->second.strings) {
    const size_t index = std::find(names_.begin(), names_.end(), name) - names_.begin();
    if (index < names_.size()) offsets_[index] = offset;
  }
  return true;
}

Strings StringReader::read(const void* domain, Payloads payloads) {
  Strings found{};
  if (!payloads.data || payloads.count == 0 || !payloads.data->payload) return found;
  const nvtxPayloadData_t& data = *payloads.data;
  const bool is_known = domain == domain_ && data.schemaId == schema_id_;
  if (!is_known && !look_up(domain, data.schemaId)) return found;
  for (size_t index = 0; index < found.size(); ++index) {
    const size_t offset = offsets_[index];
    if (offset > data.size || data.size - offset < sizeof(void*)) continue;
    std::memcpy(&found[index], static_cast<const char*>(data.payload) + offset, sizeof(void*));
  }
  return found;
}

std::string message_of(const void* domain, Payloads payloads) {
  if (!payloads.data) return "";
  std::string message, schema_name;
  std::lock_guard lock(mutex);
  for (size_t i = 0; i < payloads.count; ++i) {
    const auto known = schemas.find({domain, payloads.data[i].schemaId});
    if (known == schemas.end()) continue;
    const Schema& schema = known->second;
    if (schema.message) message = read_message(*schema.message, payloads.data[i]);
    if (schema_name.empty()) schema_name = schema.name;
  }
  return message.empty() ? schema_name : message;
}

}  // namespace pynvmlx::tracing::nvtx
