"""The chunks that list frames, and those that name native ones. This needs no NumPy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pynvmlx import _frames
from pynvmlx._errors import FormatError
from pynvmlx._formats.pnx import chunks
from pynvmlx._formats.pnx.fields import field
from pynvmlx._frames import Frame

_BYTES_A_CHUNK = 2**22


def checked(said: Mapping[str, Any]) -> Frame:
    for key in "function", "file", "kind", "source", "module", "build_id":
        field(said, key, str, None)
    for key in "line", "first_line":
        field(said, key, int, None, bits=32)
    field(said, "address", int, None)
    if field(said, "is_user", int, 0) not in (0, 1):
        raise FormatError("'is_user' has a value that the format does not allow")
    return _frames.from_object(said)


def _portions(objects: Sequence[Any]) -> Iterator[tuple[int, Sequence[Any]]]:
    """Runs that each fit a chunk, with the index of their first."""
    first = size = 0
    for end, value in enumerate(objects, 1):
        size += len(chunks.to_json(value))
        if size > _BYTES_A_CHUNK or end == len(objects):
            yield first, objects[first:end]
            first, size = end, 0


def frame_chunks(source: int, frames: Sequence[Frame]) -> Iterator[bytes]:
    for first, objects in _portions([_frames.to_object(frame) for frame in frames]):
        yield chunks.pack_object("frames", source, {"first": first, "frames": objects})
