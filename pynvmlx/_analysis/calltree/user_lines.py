"""Attribute each stack to a line of the user's code, and tell whether it is compiling."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.contexts import Contexts
from pynvmlx._model.arrays import Integers
from pynvmlx._model.frames import Frame, upward
from pynvmlx._model.tables import Tables

NO_LINE = -1
_UNKNOWN = -2
# Each instance of a module has a frame of its own. This is one in an earlier import of a trace.
_MODULE = re.compile(r"(nn\.Module: .*)_\d+")


def _canonical_stacks(metadata: Tables) -> Integers | None:
    """Map each stack to the first one that differs from it only in its module numbers.

    The last entry is for a `stack_id` of -1. The result is None if no module is numbered.
    """
    modules = [
        type_name if kind == "module" else (match := _MODULE.fullmatch(name or "")) and match[1]
        for name, kind, type_name in metadata.rows["frames"][
            ["function", "kind", "module"]
        ].tolist()
    ]
    if not any(modules):
        return None
    firsts: dict[tuple[int, int | str], int] = {}
    found = [*range(len(metadata.rows["stacks"])), -1]
    for stack_id, (parent, frame) in enumerate(metadata.rows["stacks"].tolist()):
        key = found[parent], modules[frame] or frame
        found[stack_id] = firsts.setdefault(key, stack_id)
    return np.array(found, np.int64)


def _preference(frame: Frame) -> tuple[bool, bool]:
    """A line may also be that of a comprehension or a lambda, whose name says little."""
    return bool(frame.source), frame.function == "<module>" or not frame.function.startswith("<")


class UserLines:
    """A line is an index into `frames`. Stacks are resolved on first use, so the order of the
    indexes depends on the batches and has no meaning.
    """

    def __init__(self, metadata: Tables) -> None:
        self._contexts = Contexts(metadata, libraries=False)
        self._canonical_stacks = _canonical_stacks(metadata)
        self.frames: list[Frame] = []
        self._numbers: dict[tuple[str, int | str, str], int] = {}
        # The last entry of both arrays is for a `stack_id` of -1.
        self._lines = np.append(np.full(len(metadata.rows["stacks"]), _UNKNOWN), NO_LINE)
        self._is_compiling = np.zeros(len(self._lines), bool)

    def of_stacks(self, stack_ids: NDArray[Any]) -> Integers:
        self._resolve(stack_ids)
        return np.take(self._lines, stack_ids)

    def number_all(self) -> None:
        """After this, the lines and their frames no longer depend on the order of the batches."""
        self._resolve(np.arange(len(self._lines)))

    def without_module_numbers(self, stack_ids: NDArray[Any]) -> NDArray[Any]:
        """Give the same id to all stacks that differ only in their module numbers."""
        if self._canonical_stacks is None:
            return stack_ids
        return np.take(self._canonical_stacks, stack_ids)

    def is_compiling(self, stack_ids: NDArray[Any]) -> NDArray[np.bool_]:
        self._resolve(stack_ids)
        return np.take(self._is_compiling, stack_ids)

    def longest_first(self, ns_by_line: Mapping[int, int]) -> list[int]:
        """Sort lines by their time. Ties go by file and line, so that batches do not matter."""
        frames = self.frames
        return sorted(ns_by_line, key=lambda n: (-ns_by_line[n], *frames[n][1:3], frames[n][0]))

    def _resolve(self, stack_ids: NDArray[Any]) -> None:
        is_new = np.zeros(len(self._lines), bool)
        is_new[stack_ids] = True
        new = np.flatnonzero(is_new & (self._lines == _UNKNOWN))
        if len(new) == 0:
            return
        contexts = self._contexts
        nodes, which = np.unique(
            contexts.with_traced(contexts.of_stacks(new)[0], new), return_inverse=True
        )
        lines = []
        for node in nodes.tolist():
            path = [contexts.frames[contexts.frame_ids[n]] for n in upward(contexts.parents, node)]
            own = (frame for frame in path if frame.is_user or frame.kind == "inside")
            lines.append(next(map(self._number, own), NO_LINE))
        self._lines[new] = np.array(lines)[which]
        self._is_compiling[new] = contexts.is_compiling(nodes)[which]

    def _number(self, frame: Frame) -> int:
        if not frame.file:
            return NO_LINE
        # torch.profiler records functions, but no line numbers.
        within = frame.line if frame.line > 0 else frame.function
        inside = frame.function if frame.kind == "inside" else ""
        number = self._numbers.setdefault((frame.file, within, inside), len(self.frames))
        if number == len(self.frames):
            self.frames.append(frame)
        elif _preference(frame) > _preference(self.frames[number]):
            self.frames[number] = frame
        return number
