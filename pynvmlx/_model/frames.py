"""One frame of a call stack: a row of the `frames` table. This needs no NumPy."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pynvmlx._base.formatting import printable

#: A code address: the module's path, its build id, and the offset in it.
CodeAddress = tuple[str, str, int]
#: The limit on inlined frames at one code address.
MOST_INLINED = 256


class Frame(NamedTuple):
    function: str = ""
    file: str = ""
    line: int = -1
    first_line: int = -1
    kind: str = "python"
    is_user: bool = False
    source: str | None = None
    module: str | None = None
    build_id: str | None = None
    address: int = -1

    @property
    def code_address(self) -> CodeAddress:
        return self.module or "", self.build_id or "", self.address

    @property
    def needs_symbols(self) -> bool:
        return self.kind == "native" and not self.function


#: The placeholder for frames that a damaged recording lacks.
LOST = Frame("(frames lost)", kind="cut")
UNNAMED = "(unnamed)"

_PSEUDO_FUNCTIONS = {"cut": "(frames left out)"} | {
    kind: f"({kind})" for kind in ("inferred", "captured", "backward", "traced")
}


def from_object(fields: Mapping[str, Any]) -> Frame:
    """Any key may be missing or None."""
    frame = Frame(**{key: fields[key] for key in Frame._fields if fields.get(key) is not None})
    function = frame.function or _PSEUDO_FUNCTIONS.get(frame.kind, "")
    return frame._replace(function=function, is_user=bool(frame.is_user))


def to_object(frame: Frame) -> dict[str, Any]:
    defaults = Frame._field_defaults
    fields = {key: value for key, value in frame._asdict().items() if value != defaults[key]}
    return fields | {"kind": frame.kind} | ({"is_user": 1} if frame.is_user else {})


def at(code_address: CodeAddress) -> Frame:
    """Return an unsymbolized native frame, named like "libfoo.so+0x1a2b"."""
    module, build_id, address = code_address
    name = f"{os.path.basename(module) or '(unknown module)'}+{address:#x}"
    return Frame(name, kind="native", module=module, build_id=build_id, address=address)


def label(frame: Frame) -> str:
    """Format a frame like "step (train.py:12)", with unprintable characters escaped."""
    text = frame.function or UNNAMED
    if frame.file:
        text += f" ({frame.file}:{frame.line})" if frame.line > 0 else f" ({frame.file})"
    return printable(text)


def upward(parents: Sequence[int], node: int) -> Iterator[int]:
    """Yield a tree's node and then its ancestors."""
    while node >= 0:
        yield node
        node = parents[node]
