"""The chunks that hold stack frames and the symbols of code addresses. This needs no NumPy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx import chunks
from pynvmlx._formats.pnx.fields import each, field
from pynvmlx._model.frames import MOST_INLINED, CodeAddress, Frame, from_object, to_object
from pynvmlx._symbols import Symbols

_BYTES_A_CHUNK = 2**22


def checked(fields: Mapping[str, Any]) -> Frame:
    for key in "function", "file", "kind", "source", "module", "build_id":
        field(fields, key, str, None)
    for key in "line", "first_line":
        field(fields, key, int, None, bits=32)
    field(fields, "address", int, None)
    if field(fields, "is_user", int, 0) not in (0, 1):
        raise FormatError("'is_user' has a value that the format does not allow")
    return from_object(fields)


def _portions(objects: Sequence[Any]) -> Iterator[slice]:
    return chunks.split(map(len, map(chunks.to_json, objects)), _BYTES_A_CHUNK)


def frame_chunks(source: int, frames: Sequence[Frame]) -> Iterator[bytes]:
    objects = [to_object(frame) for frame in frames]
    for part in _portions(objects):
        yield chunks.pack_object("frames", source, {"first": part.start, "frames": objects[part]})


def symbol_chunks(source: int, symbols: Symbols) -> Iterator[bytes]:
    """Store the symbols that were looked up, so that a later reader does not need the binaries."""
    no_address: dict[str, Any] = {"module": None, "build_id": None, "address": -1}
    entries = [
        dict(zip(no_address, code_address, strict=True))
        | {"frames": [to_object(frame._replace(**no_address)) for frame in inlined]}
        for code_address, inlined in symbols.found.items()
    ]
    for part in _portions(entries):
        notes = [] if part.start else list(symbols.notes_on_found)
        yield chunks.pack_object("symbols", source, {"places": entries[part], "notes": notes})


def read_symbols(listed: Mapping[str, Any]) -> Iterator[tuple[CodeAddress, list[Frame]]]:
    for fields in each(listed, "places", dict):
        module, build_id, address = code_address = checked(fields).code_address
        where = {"kind": "native", "module": module, "build_id": build_id, "address": address}
        inlined = [checked(frame | where) for frame in each(fields, "frames", dict)]
        if not 0 < len(inlined) <= MOST_INLINED or not all(f.function for f in inlined):
            raise FormatError("an address has frames that the format does not allow")
        yield code_address, inlined
