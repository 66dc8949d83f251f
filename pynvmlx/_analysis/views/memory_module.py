"""GPU memory by the module that allocated it, with the modules inside it."""

import numpy as np

from pynvmlx._analysis.memory.holders import EARLIER
from pynvmlx._analysis.summary import memory
from pynvmlx._analysis.views import module
from pynvmlx._model.tables import Table

_DTYPE = np.dtype([("name", "O"), *memory.FIGURES, *module.DESCRIPTION])


class MemoryByModule(memory.MemoryTotals):
    def table(self) -> Table:
        (stack_ids, figures), frames = self.by_stack(), self.metadata.rows["frames"]
        by_frame = np.zeros((len(frames) + 1, len(memory.FIGURES)), np.int64)
        np.add.at(by_frame, module.module_frames(self.metadata, stack_ids), figures)
        modules = module.Modules(frames, by_frame.T)
        rows = [(row.name, *modules.total(row), *modules.described(row)) for row in modules.rows()]
        if rows and (earlier := self.earlier()).max() > 0:
            rows.append((EARLIER, *earlier, None, 1, 0))
        return np.array(rows, _DTYPE)


VIEW = memory.declare_view(
    "memory-module",
    "module",
    module.all_folded,
    accumulator=MemoryByModule,
    if_empty="No GPU memory was allocated inside a PyTorch module.",
    top=lambda rows, count: module.largest(rows, count, "peak_bytes"),
    labels=module.VIEW.labels,
    label_forms=module.VIEW.label_forms,
)
