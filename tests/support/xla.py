"""Act as XLA does on a GPU: launch the fusions of a real HLO module, inside NVTX ranges."""

import ctypes
import html
import itertools
import re

from support import children

CLIENT = r"""
#include <nvtx3/nvToolsExtPayload.h>
#define FIELD(name) NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_##name
static nvtxDomainHandle_t domain;

/* It pushes a range whose payload is three registered strings, after some other members. */
void push(const char* title, const char** names, const char** texts, int missing_bytes) {
  if (!domain) domain = nvtxDomainCreateA("TSL");
  nvtxStringHandle_t payload[5] = {0};
  nvtxPayloadSchemaEntry_t entries[3] = {0};
  for (int i = 0; i < 3; ++i) {
    entries[i].type = NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE;
    entries[i].name = names[i];
    entries[i].offset = 8 * (2 + i);
    payload[2 + i] = texts[i] ? nvtxDomainRegisterStringA(domain, texts[i]) : 0;
  }
  nvtxPayloadSchemaAttr_t schema = {
      FIELD(TYPE) | FIELD(ENTRIES) | FIELD(NUM_ENTRIES), 0, NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, 0,
      entries, 3};
  nvtxPayloadData_t data = {
      nvtxPayloadSchemaRegister(domain, &schema), sizeof payload - missing_bytes, payload};
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, title);
  event.payloadType = NVTX_PAYLOAD_TYPE_EXT;
  event.reserved0 = 1;
  event.payload.ullValue = (uint64_t)&data;
  nvtxDomainRangePushEx(domain, &event);
}

void pop(void) { nvtxDomainRangePop(domain); }
"""
SOURCE = children.TESTS / "data/xla/simulate.py"
HLO = SOURCE.with_suffix(".hlo").read_text()


def _table(hlo, title):
    rows = hlo.partition(f"\n{title}\n")[2].partition("\n\n")[0]
    return {int(row.split()[0]): row.partition(" ")[2] for row in rows.splitlines()}


def _number(text, key):
    return int(found[1]) if (found := re.search(rf"\b{key}=(\d+)", text)) else 0


def _shared_start(sequences):
    columns = zip(*sequences, strict=False)
    return [same[0] for same in itertools.takewhile(lambda items: len(set(items)) == 1, columns)]


def _op_name(row):
    return found[1] if (found := re.search(r'op_name="([^"]*)"', row)) else ""


class Module:
    """It formats its payloads as `xla/backends/gpu/runtime/annotation.cc` does."""

    def __init__(self, library, hlo=HLO, name="jit_simulate", file=SOURCE):
        self._library, self._name, self._hlo, self._file = ctypes.CDLL(library), name, hlo, file
        found = re.findall(r"^(?:ENTRY )?%(\S+) \(.*?\n(.*?)\n}", hlo, re.S | re.M)
        self._bodies = {name: body.replace("%", "").splitlines() for name, body in found}
        stacks = {self._stack(row) for rows in self._bodies.values() for row in rows} - {()}
        self._common = _shared_start(list(stacks))

    def _stack(self, row):
        frames, locations = _table(self._hlo, "StackFrames"), _table(self._hlo, "FileLocations")
        stack, frame = [], _number(row, "stack_frame_id")
        while frame:
            where = locations[_number(frames[frame], "file_location_id")]
            function = _table(self._hlo, "FunctionNames")[_number(where, "function_name_id")]
            stack.append((_number(where, "line"), _number(where, "column"), function.strip('"')))
            frame = _number(frames[frame], "parent_frame_id") - 1
        return tuple(stack[::-1])

    def _called(self, row):
        names = re.findall(r"(?:calls|to_apply|body|condition)=([\w.]+)", row)
        return [inner for name in names for inner in self._bodies[name]]

    def _reached(self, row):
        return [row, *(each for inner in self._called(row) for each in self._reached(inner))]

    def _row(self, frame):
        line, column, function = frame
        return f"{self._file}:{line}{f':{column}' * bool(column)}[{html.escape(function)}]"

    def _locations(self, row):
        rows = self._reached(row)
        prefix = _shared_start([_op_name(r).split("/") for r in rows if _op_name(r)])
        leaves = {(self._stack(r), "/".join(_op_name(r).split("/")[len(prefix) :])) for r in rows}
        text, shown = "\n", []
        for stack, op_name in sorted(leaves):
            path = [*map(self._row, stack[len(self._common) :])]
            path[-1:] = [f"{last} {op_name}".rstrip() for last in path[-1:]]
            same = len(_shared_start([shown, path]))
            text += "".join(f"{'-' * (n + 1)} {path[n]}\n" for n in range(same, len(path)))
            shown = path
        return text

    def _push(self, title, fields, missing_bytes=0):
        texts = (ctypes.c_char_p * 3)(*(text and text.encode() for text in fields.values()))
        names = (ctypes.c_char_p * 3)(*(name.encode() for name in fields))
        self._library.push(title.encode(), names, texts, missing_bytes)

    def begin(self, missing_bytes=0, title=""):
        common = "".join(f"\n{self._row(frame)}" for frame in self._common) + "\n"
        fields = {"Other": None, "Name": self._name, "Common source locations": common}
        self._push(
            f"XlaModule:#{title}hlo_module={self._name},program_id=1#", fields, missing_bytes
        )

    def begin_thunk(self, name, change=lambda locations: locations, title=""):
        rows = (row for rows in self._bodies.values() for row in rows)
        row = next((row.strip() for row in rows if f" {name} = " in row), None)
        texts = row and (row, change(self._locations(row)), "\n".join(["", *self._called(row)]))
        fields = zip(("HLO", "Source locations", "Called HLO"), texts or [None] * 3, strict=True)
        self._push(f"Thunk:#{title}hlo_op={name}#", dict(fields))

    def end(self):
        self._library.pop()
