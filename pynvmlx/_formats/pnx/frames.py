"""The chunks that list frames, and those that name native ones. This needs no NumPy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx import chunks
from pynvmlx._formats.pnx.fields import each, field
from pynvmlx._model.frames import MOST_INLINED, CodeAddress, Frame, from_object, to_object
from pynvmlx._symbols import Symbols

_BYTES_A_CHUNK = 2**22


def checked(said: Mapping[str, Any]) -> Frame:
    for key in "function", "file", "kind", "source", "module", "build_id":
        field(said, key, str, None)
    for key in "line", "first_line":
        field(said, key, int, None, bits=32)
    field(said, "address", int, None)
    if field(said, "is_user", int, 0) not in (0, 1):
        raise FormatError("'is_user' has a value that the format does not allow")
    return from_object(said)


def _portions(objects: Sequence[Any]) -> Iterator[slice]:
    return chunks.split(map(len, map(chunks.to_json, objects)), _BYTES_A_CHUNK)


def frame_chunks(source: int, frames: Sequence[Frame]) -> Iterator[bytes]:
    objects = [to_object(frame) for frame in frames]
    for part in _portions(objects):
        yield chunks.pack_object("frames", source, {"first": part.start, "frames": objects[part]})


def symbol_chunks(source: int, symbols: Symbols) -> Iterator[bytes]:
    """What was found in modules, so that a later reader needs none of them."""
    nowhere: dict[str, Any] = {"module": None, "build_id": None, "address": -1}
    places = [
        dict(zip(nowhere, place, strict=True))
        | {"frames": [to_object(frame._replace(**nowhere)) for frame in inlined]}
        for place, inlined in symbols.found.items()
    ]
    for part in _portions(places):
        notes = [] if part.start else list(symbols.notes_on_found)
        yield chunks.pack_object("symbols", source, {"places": places[part], "notes": notes})


def named_places(listed: Mapping[str, Any]) -> Iterator[tuple[CodeAddress, list[Frame]]]:
    for said in each(listed, "places", dict):
        module, build_id, address = place = checked(said).code_address
        where = {"kind": "native", "module": module, "build_id": build_id, "address": address}
        inlined = [checked(frame | where) for frame in each(said, "frames", dict)]
        if not 0 < len(inlined) <= MOST_INLINED or not all(f.function for f in inlined):
            raise FormatError("an address has frames that the format does not allow")
        yield place, inlined
