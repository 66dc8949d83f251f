"""The user's line of each stack, and whether the stack is a compiler's."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.contexts import COMPILING, Contexts
from pynvmlx._model.arrays import Integers
from pynvmlx._model.frames import Frame, upward
from pynvmlx._model.tables import Tables

NOWHERE = -1
_UNKNOWN = -2
# torch.profiler gives each instance of a module a frame of its own.
_MODULE = re.compile(r"(nn\.Module: .*)_\d+")


def _unnumbered(metadata: Tables) -> Integers | None:
    """For each stack the first of its like, and then -1. None if no module is numbered."""
    modules = [_MODULE.fullmatch(name or "") for name in metadata.rows["frames"]["function"]]
    if not any(modules):
        return None
    firsts: dict[tuple[int, int | str], int] = {}
    found = [*range(len(metadata.rows["stacks"])), -1]
    for stack_id, (parent, frame) in enumerate(metadata.rows["stacks"].tolist()):
        key = found[parent], module[1] if (module := modules[frame]) else frame
        found[stack_id] = firsts.setdefault(key, stack_id)
    return np.array(found, np.int64)


class Places:
    """A place is an index into `frames`, which has one frame for each line. Stacks are looked at
    only when they are asked for, so the order of places depends on the pieces and means nothing.
    """

    def __init__(self, metadata: Tables) -> None:
        self._contexts = Contexts(metadata, libraries=False)
        self._unnumbered = _unnumbered(metadata)
        self.frames: list[Frame] = []
        self._numbers: dict[tuple[str, int | str], int] = {}
        # In both, the last is for a `stack_id` of -1.
        self._places = np.append(np.full(len(metadata.rows["stacks"]), _UNKNOWN), NOWHERE)
        self._compiles = np.zeros(len(self._places), bool)

    def of(self, stack_ids: NDArray[Any]) -> Integers:
        self._learn(stack_ids)
        return np.take(self._places, stack_ids)

    def in_any_layer(self, stack_ids: NDArray[Any]) -> NDArray[Any]:
        """One id for all the stacks that differ only in the numbers of their modules."""
        return stack_ids if self._unnumbered is None else np.take(self._unnumbered, stack_ids)

    def compiles(self, stack_ids: NDArray[Any]) -> NDArray[np.bool_]:
        self._learn(stack_ids)
        return np.take(self._compiles, stack_ids)

    def _learn(self, stack_ids: NDArray[Any]) -> None:
        is_new = np.zeros(len(self._places), bool)
        is_new[stack_ids] = True
        new = np.flatnonzero(is_new & (self._places == _UNKNOWN))
        if len(new) == 0:
            return
        contexts = self._contexts
        nodes, which = np.unique(contexts.of_stacks(new)[0], return_inverse=True)
        frames = [Frame(*row) for row in contexts.frames().tolist()]
        places, compiles = [], []
        for node in nodes.tolist():
            path = [frames[contexts.frame_ids[each]] for each in upward(contexts.parents, node)]
            places.append(next((self._number(frame) for frame in path if frame.is_user), NOWHERE))
            compiles.append(COMPILING in path)
        self._places[new], self._compiles[new] = np.array(places)[which], np.array(compiles)[which]

    def _number(self, frame: Frame) -> int:
        if not frame.file:
            return NOWHERE
        within = frame.line if frame.line > 0 else frame.function  # torch.profiler tells no lines.
        number = self._numbers.setdefault((frame.file, within), len(self.frames))
        if number == len(self.frames):
            self.frames.append(frame)
        elif frame.source:
            self.frames[number] = frame
        return number
