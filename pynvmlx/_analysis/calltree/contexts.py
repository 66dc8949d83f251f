"""Turn recorded stacks into the nodes of a call tree, with library frames shown or hidden."""

import collections
import functools
import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.compiling import is_compiler
from pynvmlx._analysis.calltree.module_paths import with_folded_names
from pynvmlx._analysis.calltree.opening import opened_frames
from pynvmlx._analysis.calltree.plugin import COMPILING, Origin
from pynvmlx._analysis.calltree.plugins import plugins_for
from pynvmlx._model.arrays import Integers
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Tables

NO_STACK = Frame("(no stack)", kind="unattributed")
NO_USER_FRAME = Frame("(no user frame)", kind="unattributed")
LIBRARY_THREADS = Frame("(library threads)", kind="unattributed")
#: The names of the rows whose stacks are known, but have none of the user's code.
OUTSIDE_USER_CODE = NO_USER_FRAME.function, LIBRARY_THREADS.function

#: The kinds of frame that are not code, but only describe the frames below them.
MARKERS = ("inferred", "cut", "compiling", "captured", "backward", "fused")
ROOT = -1
_UNKNOWN = -2


class Contexts:
    """A node is a calling context. Nodes are made on first use, so parents precede children."""

    def __init__(self, metadata: Tables, *, libraries: bool) -> None:
        self._libraries = libraries
        self.plugins = plugins_for(metadata)
        self._stacks = metadata.rows["stacks"]
        recorded = [_with_file(Frame(*row)) for row in metadata.rows["frames"].tolist()]
        self._recorded = with_folded_names(_with_first_lines(recorded))
        self._opened = {} if libraries else opened_frames(self._stacks, self._recorded)
        self.frames: list[Frame] = []
        self._frame_ids: dict[tuple[Any, ...], int] = {}
        self._children: dict[tuple[int, int], int] = {}
        self._grafted: dict[tuple[int, Origin], int] = {}
        self.parents: list[int] = []
        self.frame_ids: list[int] = []
        self._has_user: dict[int, bool] = {ROOT: False}
        self._is_compiling: dict[int, bool] = {ROOT: False}
        self._traced: list[Origin] = [()]
        # The last entry of these arrays is for a `stack_id` of -1.
        self._node_of = np.full(len(self._stacks) + 1, _UNKNOWN, np.int64)
        self._opened_node_of = self._node_of.copy()
        self._traced_of = np.zeros(len(self._stacks) + 1, np.int64)
        self._stack_has_user = np.zeros(len(self._stacks) + 1, bool)

    def of_stacks(self, stack_ids: NDArray[Any]) -> tuple[Integers, NDArray[np.bool_]]:
        """Return the node of each stack, and whether the stack has a frame of the user's code.

        The node is that of the launch. It lacks the lines that XLA traced; see `with_traced`.
        """
        for stack_id in np.unique(stack_ids[self._opened_node_of[stack_ids] == _UNKNOWN]).tolist():
            self._resolve(stack_id)
            node, opened = int(self._node_of[stack_id]), self._opened.get(stack_id)
            self._opened_node_of[stack_id] = self.child(node, opened) if opened else node
        return self._opened_node_of[stack_ids], self._stack_has_user[stack_ids]

    def with_origins(self, nodes: Integers, which: Integers, origins: list[Origin]) -> Integers:
        """Return the node of `origins[which]` below each node that launched some work."""
        keys, inverse = np.unique(nodes * len(origins) + which, return_inverse=True)
        pairs = (divmod(key, len(origins)) for key in keys.tolist())
        return np.array([self._graft(node, origins[at]) for node, at in pairs], np.int64)[inverse]

    def with_traced(self, nodes: Integers, stack_ids: NDArray[Any]) -> Integers:
        """Add the lines that XLA traced. They go below any origins that plugins have added."""
        if len(self._traced) == 1:
            return nodes
        return self.with_origins(nodes, self._traced_of[stack_ids], self._traced)

    def is_compiling(self, nodes: Integers) -> NDArray[np.bool_]:
        distinct, which = np.unique(nodes, return_inverse=True)
        return np.array([self._is_compiling[node] for node in distinct.tolist()], bool)[which]

    def _graft(self, node: int, origin: Origin) -> int:
        if (node, origin) not in self._grafted:
            inner = node
            for frame in origin:
                if not self._is_compiling[inner]:  # The origins of autotuning runs are only noise.
                    inner = self.child(inner, frame)
            self._grafted[node, origin] = inner
        return self._grafted[node, origin]

    def child(self, parent: int, frame: Frame) -> int:
        # Native calls from different addresses on the same line share one frame.
        frame_id = self._frame_ids.setdefault(frame[:5], len(self.frames))
        if frame_id == len(self.frames):
            self.frames.append(frame)
        elif frame.source and not self.frames[frame_id].source:
            self.frames[frame_id] = frame
        node = self._children.setdefault((parent, frame_id), len(self.parents))
        if node == len(self.parents):
            self.parents.append(parent)
            self.frame_ids.append(frame_id)
            self._has_user[node] = self._has_user[parent] or frame.is_user
            self._is_compiling[node] = self._is_compiling[parent] or frame is COMPILING
        return node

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
            if frame.kind == "traced" or self._traced_of[parent]:
                outer = self._traced[self._traced_of[parent]]
                self._traced_of[inner] = len(self._traced)
                self._traced.append((*outer, frame) if self._is_shown(frame) else outer)
                node = self.child(ROOT, NO_STACK) if node == ROOT else node
            else:
                if not self._libraries and self._has_user[node]:
                    node, frame = self._rewrite_call(node, frame, parent)
                node = self._called(node, frame)
            self._node_of[inner] = node
            self._stack_has_user[inner] = self._has_user[node]

    def _outward(self, stack_id: int) -> Iterator[Frame]:
        while stack_id >= 0:
            stack_id, frame_id = self._stacks[stack_id].tolist()
            yield self._recorded[frame_id]

    def _rewrite_call(self, node: int, frame: Frame, caller_stack: int) -> tuple[int, Frame]:
        """Let a plugin undo what its framework has made of the user's function at this node."""
        caller, above = self.frames[self.frame_ids[node]], self.parents[node]
        for plugin in self.plugins if caller.is_user else ():
            outward, is_outermost = self._outward(caller_stack), not self._has_user[above]
            if frames := plugin.rewrite_call(caller, frame, outward, is_outermost=is_outermost):
                return functools.reduce(self.child, frames[:-1], above), frames[-1]
        return node, frame

    def _called(self, node: int, frame: Frame) -> int:
        if not self._libraries and not self._has_user[node]:
            if frame.is_user:
                node = self._markers_only(node)
            elif node == ROOT:
                node = self.child(ROOT, NO_USER_FRAME)
        compiles = frame.kind == "python" and is_compiler(frame.function, frame.file)
        if compiles and not self._is_compiling[node]:
            node = self.child(node, COMPILING)
        # A backward pass inside a backward pass is marked once, if nothing is shown between them.
        is_repeat = (
            frame.kind == "backward" and node != ROOT and self.frames[self.frame_ids[node]] == frame
        )
        return self.child(node, frame) if self._is_shown(frame) and not is_repeat else node

    def _is_shown(self, frame: Frame) -> bool:
        if frame.kind == "traced":
            return False
        return self._libraries or frame.is_user or frame.kind in (*MARKERS, "node")

    def _markers_only(self, node: int) -> int:
        """Return the same path without its root `NO_USER_FRAME`, because a user frame follows."""
        if node == ROOT or self.parents[node] == ROOT:
            return ROOT
        return self.child(self._markers_only(self.parents[node]), self.frames[self.frame_ids[node]])


def _with_first_lines(frames: list[Frame]) -> list[Frame]:
    """Give outlined code, such as an OpenMP region, the first line of its original function."""
    known = collections.defaultdict(set)
    for frame in frames:
        known[frame.function, frame.file].add(frame.first_line)
    for at, frame in enumerate(frames):
        if frame.first_line < 0 < frame.line:
            above = (first for first in known[frame.function, frame.file] if first <= frame.line)
            frames[at] = frame._replace(first_line=max(above))
    return frames


def _with_file(frame: Frame) -> Frame:
    if frame.kind != "native" or frame.file:
        return frame
    return frame._replace(file=posixpath.basename(frame.module or ""))
