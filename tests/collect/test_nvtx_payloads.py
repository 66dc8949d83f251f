"""NVTX's payload extension, which has calls of its own for ranges and marks."""

import pytest
from support import children

pytestmark = pytest.mark.simulated  # It compiles against NVIDIA's headers.

CLIENT = r"""
#include <nvtx3/nvToolsExtPayload.h>
#define TYPE(name) NVTX_PAYLOAD_ENTRY_TYPE_##name
#define FIELD(name) NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_##name
#define MESSAGE NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE
#define SCHEMA(kind, label, ...) ({ \
  nvtxPayloadSchemaEntry_t entries[] = {__VA_ARGS__}; \
  nvtxPayloadSchemaAttr_t schema = { \
      FIELD(NAME) | FIELD(TYPE) | FIELD(ENTRIES) | FIELD(NUM_ENTRIES), label, \
      NVTX_PAYLOAD_SCHEMA_TYPE_##kind, 0, entries, sizeof entries / sizeof *entries}; \
  nvtxPayloadSchemaRegister(domain, &schema); })
#define DATA(id, value) &(nvtxPayloadData_t){id, sizeof value, &value}, 1

void as_nccl_does(void (*launch)(void)) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("NCCL");
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = "ncclCommInitRankConfig";
  nvtxDomainRangePushEx(domain, &event);
  launch();
  int rank = 0;
  nvtxRangePopPayload(domain, DATA(NVTX_PAYLOAD_SCHEMA_ID_STATIC_START, rank));
  launch();
}

void every_call(void (*launch)(void)) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
  if (!nvtxDomainIsEnabled(domain)) return;
  struct { char flag; short pair[2]; const char* name; } pointer = {1, {2, 3}, "pushed"};
  struct { struct { char a; double b; } inner; char name[7]; char next; } inside =
      {{1, 2}, "started", 'x'};
  struct { nvtxStringHandle_t name; } handle = {nvtxDomainRegisterStringA(domain, "marked")};
  struct { int number; unsigned short name[4]; } wide = {1, {0xE4, 0xD83D, 0xDE80}};
  uint64_t pointer_id = SCHEMA(STATIC, "", {0, TYPE(CHAR)},
      {NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE, TYPE(SHORT), 0, 0, 2}, {MESSAGE, TYPE(CSTRING)});
  uint64_t inner_id = SCHEMA(STATIC, "only a schema", {0, TYPE(CHAR)}, {0, TYPE(DOUBLE)});
  uint64_t inside_id = SCHEMA(STATIC, "", {0, inner_id}, {MESSAGE, TYPE(CSTRING), 0, 0, 7});
  uint64_t handle_id = SCHEMA(STATIC, "", {MESSAGE, TYPE(NVTX_REGISTERED_STRING_HANDLE)});
  uint64_t wide_id = SCHEMA(DYNAMIC, "", {0, TYPE(INT)}, {MESSAGE, TYPE(CSTRING_UTF16)});

  nvtxRangePushPayload(domain, DATA(pointer_id, pointer));
  launch();
  nvtxDomainRangePop(domain);
  nvtxRangeId_t id = nvtxRangeStartPayload(domain, DATA(inside_id, inside));
  launch();
  nvtxRangeEndPayload(domain, id, 0, 0);
  launch();
  nvtxMarkPayload(domain, DATA(handle_id, handle));
  nvtxMarkPayload(domain, DATA(wide_id, wide));
  nvtxMarkPayload(domain, DATA(inner_id, inside.inner));
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  nvtxPayloadMark(domain, &event, pointer_id, &pointer, sizeof pointer);

  /* Too short for its schema, of no known schema, and none at all. */
  nvtxMarkPayload(domain, DATA(pointer_id, pointer.flag));
  nvtxMarkPayload(domain, DATA(12345, pointer));
  nvtxMarkPayload(domain, 0, 0);
}
"""


@pytest.fixture
def traced(tmp_path):
    def run(function, checks, version="0x0104"):
        source = f"#define NVTX_EXT_PAYLOAD_COMPATID {version}\n{CLIENT}"
        library = children.compile_with_nvidia_headers(source, tmp_path / "client.so")
        children.run(
            f"""
            import ctypes
            from support.gpu import Gpu, names, owners
            gpu = Gpu()
            with pynvmlx.trace() as t:
                ctypes.CDLL({str(library)!r}).{function}(ctypes.CFUNCTYPE(None)(gpu.spin))
            assert (t.ranges["end_ns"] > 0).all()
            {checks}
            """
        )

    return run


@pytest.mark.parametrize("version", ["0x0103", "0x0104"])
def test_range_that_is_popped_with_a_payload_ends(version, traced):
    traced("as_nccl_does", "assert owners(t) == ['ncclCommInitRankConfig', None]", version)


def test_ranges_and_marks_are_named_by_the_message_in_their_payload(traced):
    named = ["pushed", "started", "marked", "ä🚀", "only a schema", "pushed", "", "", ""]
    expected = ["pushed", "started", None], named
    traced("every_call", f"assert (found := (owners(t), names(t, 'ranges'))) == {expected}, found")
