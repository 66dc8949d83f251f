"""The nodes of a calling-context tree: recorded stacks, folded or not, with pseudo-frames."""

import collections
import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree import dynamo
from pynvmlx._analysis.calltree.compiling import is_compiler
from pynvmlx._analysis.calltree.xla import Place
from pynvmlx._model import tables
from pynvmlx._model.arrays import Integers
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Table, Tables

NO_STACK = Frame("(no stack)", kind="unattributed")
NO_USER_FRAME = Frame("(no user frame)", kind="unattributed")
LIBRARY_THREADS = Frame("(library threads)", kind="unattributed")
COMPILING = Frame("(compiling)", kind="compiling")

#: The kinds of frame that only say something about those below them.
MARKS = ("inferred", "cut", "compiling")
ROOT = -1
_UNKNOWN = -2


class Contexts:
    """Nodes are made when they are first asked for, so a parent comes before its children."""

    def __init__(self, metadata: Tables, *, libraries: bool) -> None:
        self._libraries = libraries
        self._stacks = metadata.rows["stacks"]
        self._recorded = _with_first_lines(
            [_with_file(Frame(*row)) for row in metadata.rows["frames"].tolist()]
        )
        self._frames: list[Frame] = []
        self._frame_ids: dict[tuple[Any, ...], int] = {}
        self._children: dict[tuple[int, int], int] = {}
        self._placed: dict[tuple[int, Place], int] = {}
        self.parents: list[int] = []
        self.frame_ids: list[int] = []
        self._has_user: dict[int, bool] = {ROOT: False}
        self._is_compiling: dict[int, bool] = {ROOT: False}
        # In both, the last is for a `stack_id` of -1.
        self._node_of = np.full(len(self._stacks) + 1, _UNKNOWN, np.int64)
        self._stack_has_user = np.zeros(len(self._stacks) + 1, bool)

    def frames(self) -> Table:
        return np.array([tuple(frame) for frame in self._frames], tables.DTYPES["frames"])

    def of_stacks(self, stack_ids: NDArray[Any]) -> tuple[Integers, NDArray[np.bool_]]:
        """The node of each stack, and whether the stack has a frame of the user's."""
        for stack_id in np.unique(stack_ids[self._node_of[stack_ids] == _UNKNOWN]).tolist():
            self._resolve(stack_id)
        return self._node_of[stack_ids], self._stack_has_user[stack_ids]

    def below(self, node: int, place: Place) -> int:
        """Where work belongs that has this node's stack. Autotuning has no scopes worth a name."""
        if (node, place) not in self._placed:
            inner = self._compiling(node) if place.is_compiling else node
            name = ""
            for part in () if self._is_compiling[inner] else place.scope:
                name = f"{name}/{part}" if name and not part.startswith("jit(") else part
                inner = self.child(inner, Frame(name, kind="scope"))
            self._placed[node, place] = inner
        return self._placed[node, place]

    def child(self, parent: int, frame: Frame) -> int:
        # Native calls at several addresses of one line are one frame.
        frame_id = self._frame_ids.setdefault(frame[:5], len(self._frames))
        if frame_id == len(self._frames):
            self._frames.append(frame)
        elif frame.source and not self._frames[frame_id].source:
            self._frames[frame_id] = frame
        node = self._children.setdefault((parent, frame_id), len(self.parents))
        if node == len(self.parents):
            self.parents.append(parent)
            self.frame_ids.append(frame_id)
            self._has_user[node] = self._has_user[parent] or frame.is_user
            self._is_compiling[node] = self._is_compiling[parent] or frame is COMPILING
        return node

    def _compiling(self, node: int) -> int:
        return node if self._is_compiling[node] else self.child(node, COMPILING)

    def _resolve(self, stack_id: int) -> None:
        if stack_id < 0:
            self._node_of[stack_id] = self.child(ROOT, NO_STACK)
        pending = []
        while stack_id >= 0 and self._node_of[stack_id] == _UNKNOWN:
            parent, frame_id = self._stacks[stack_id].tolist()
            pending.append((stack_id, parent, self._recorded[frame_id]))
            stack_id = parent
        node = ROOT if stack_id < 0 else int(self._node_of[stack_id])
        for inner, parent, frame in reversed(pending):
            if not self._libraries and self._has_user[node]:
                node, frame = self._as_written(node, frame, parent)
            self._node_of[inner] = node = self._called(node, frame)
            self._stack_has_user[inner] = self._has_user[node]

    def _outward(self, stack_id: int) -> Iterator[Frame]:
        while stack_id >= 0:
            stack_id, frame_id = self._stacks[stack_id].tolist()
            yield self._recorded[frame_id]

    def _as_written(self, node: int, frame: Frame, caller_stack: int) -> tuple[int, Frame]:
        """Undo what torch.compile has made of the user's function at this node."""
        caller, above = self._frames[self.frame_ids[node]], self.parents[node]
        if not caller.is_user:
            return node, frame
        if frame.is_user and dynamo.is_resumption(frame) and frame.file == caller.file:
            return above, caller._replace(line=frame.line, source=frame.source)
        if self._has_user[above] and dynamo.enters_graph(frame, self._outward(caller_stack)):
            node = self.child(above, Frame(f"torch.compile({caller.function})", kind="scope"))
        return node, frame

    def _called(self, node: int, frame: Frame) -> int:
        if not self._libraries and not self._has_user[node]:
            if frame.is_user:
                node = self._marks_alone(node)
            elif node == ROOT:
                node = self.child(ROOT, NO_USER_FRAME)
        if frame.kind == "python" and is_compiler(frame.function, frame.file):
            node = self._compiling(node)
        is_shown = self._libraries or frame.is_user or frame.kind in MARKS
        return self.child(node, frame) if is_shown else node

    def _marks_alone(self, node: int) -> int:
        """The same path without `NO_USER_FRAME` at its top, now that a user's frame follows."""
        if node == ROOT or self.parents[node] == ROOT:
            return ROOT
        return self.child(self._marks_alone(self.parents[node]), self._frames[self.frame_ids[node]])


def _with_first_lines(frames: list[Frame]) -> list[Frame]:
    """What a compiler has split off a function, as for OpenMP, has no first line of its own."""
    known = collections.defaultdict(set)
    for frame in frames:
        known[frame.function, frame.file].add(frame.first_line)
    for at, frame in enumerate(frames):
        if frame.first_line < 0 < frame.line:
            above = (first for first in known[frame.function, frame.file] if first <= frame.line)
            frames[at] = frame._replace(first_line=max(above))
    return frames


def _with_file(frame: Frame) -> Frame:
    return frame._replace(file=frame.file or posixpath.basename(frame.module or ""))
