"""Gather the frames and stacks of all sources into one tree, before symbolization."""

import hashlib
from array import array
from collections.abc import Mapping
from typing import Any

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx import chunks, frames
from pynvmlx._formats.pnx.fields import each
from pynvmlx._model.frames import LOST, CodeAddress, Frame, at
from pynvmlx._symbols.stack_tree import StackTree

_TWO_BUILDS = (
    "Some frames in {} are shown as addresses, as two builds of it ran that cannot be told apart. "
    "Link it with -Wl,--build-id."
)


class StackReader:
    """Appends the tree's ids to a source's `frame_ids` and `stack_ids`. A lost entry is -1."""

    def __init__(self) -> None:
        self.tree = StackTree()
        #: Whether anything refers to a frame or stack that is not listed.
        self.has_gaps = False
        # Ranks repeat each other's frames, and looking one up is much quicker than checking it.
        self._checked: dict[tuple[Any, ...], int] = {}
        #: The symbols that are stored in the recording, and the notes from looking them up.
        self.symbols: dict[CodeAddress, list[Frame]] = {}
        self.notes: list[str] = []
        self._symbols_seen: set[bytes] = set()

    def take_symbols(self, body: bytes) -> None:
        if (digest := hashlib.sha256(body).digest()) in self._symbols_seen:
            return
        self._symbols_seen.add(digest)
        listed = chunks.from_json(body)
        self.notes += each(listed, "notes", str)
        for address, inlined in frames.read_symbols(listed):
            earlier = self.symbols.setdefault(address, inlined)
            _, build_id, _ = address
            if not build_id and [f[:3] for f in earlier] != [f[:3] for f in inlined]:
                self.symbols[address] = [at(address)]
                self.notes.append(_TWO_BUILDS.format(address[0]))

    def take_frames(self, listed: Mapping[str, Any], frame_ids: "array[int]") -> None:
        for fields in each(listed, "frames", dict):
            key = *fields, *fields.values()
            try:
                found = self._checked.get(key)
            except TypeError:  # It has a list or an object, perhaps under a later release's key.
                found = self.tree.frame_id(frames.checked(fields))
            if found is None:
                found = self._checked[key] = self.tree.frame_id(frames.checked(fields))
            frame_ids.append(found)

    def take_stacks(
        self, listed: Mapping[str, Any], frame_ids: "array[int]", stack_ids: "array[int]"
    ) -> None:
        parents, own_frames = each(listed, "parents", int), each(listed, "frames", int)
        if len(parents) != len(own_frames) or min(own_frames, default=0) < 0:
            raise FormatError("its stacks do not have one frame each")
        frame_count, stack_id = len(frame_ids), self.tree.stack_id
        for own_parent, own_frame in zip(parents, own_frames, strict=True):
            if own_parent == -1:
                parent = -1
            elif not 0 <= own_parent < len(stack_ids):
                raise FormatError("a stack's parent does not come before it")
            elif (parent := stack_ids[own_parent]) < 0:
                parent = stack_id(-1, self._lost_frame())
            if own_frame >= frame_count or (frame := frame_ids[own_frame]) < 0:
                frame = self._lost_frame()
            stack_ids.append(stack_id(parent, frame))

    def _lost_frame(self) -> int:
        self.has_gaps = True
        return self.tree.frame_id(LOST)
