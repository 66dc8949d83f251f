"""The model's modules, from which web/modules.js makes the table of any time span."""

from typing import Any

import numpy as np

from pynvmlx._analysis.calltree import module_paths, xla
from pynvmlx._analysis.views.module import Modules, module_frames
from pynvmlx._model.arrays import Integers, nearest
from pynvmlx._model.tables import Tables


class ModuleTree:
    """Numbers the modules that launched work, and their ancestors. A parent comes first."""

    def __init__(self, metadata: Tables, modules: Modules) -> None:
        self._metadata, self._modules = metadata, modules
        self._numbers = {path: number for number, path in enumerate(sorted(modules.totals))}

    def of_stacks(self, stack_ids: Integers) -> dict[str, Any]:
        """For each stack: its innermost module, and whether it is in a backward pass."""
        stacks, frames = self._metadata.rows["stacks"], self._metadata.rows["frames"]
        # The last entry of these arrays is for a stack without a module.
        numbers, is_transposed = np.full(len(frames) + 1, -1), np.zeros(len(frames) + 1, bool)
        for frame, path in self._modules.path_of_frame.items():
            numbers[frame] = self._numbers[path]
        for frame in np.flatnonzero(frames["kind"] == "traced").tolist():
            is_transposed[frame] = xla.is_backward(frames["module"][frame] or "")
        owners = module_frames(self._metadata, stack_ids)
        is_marked = nearest(stacks, frames["kind"] == "backward", stack_ids) >= 0
        return {"module": numbers[owners], "is_backward": is_marked | is_transposed[owners]}

    def columns(self) -> dict[str, Any]:
        paths, modules = list(self._numbers), self._modules
        return {
            "parent": [self._numbers.get(path[:-1], -1) for path in paths],
            "name": [path[-1] for path in paths],
            "pattern": [module_paths.pattern_of(path[-1]) for path in paths],
            "type": [modules.types.get(path) for path in paths],
            "is_called": [path in modules.types for path in paths],
            "is_repeated": [path in modules.repeated for path in paths],
            "model": modules.model,
        }
