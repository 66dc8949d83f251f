"""Count the launches of a job, which every report needs."""

from operator import add, iadd, ior

import numpy as np

from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._model.arrays import groups


class LaunchCounts(Accumulator):
    """A launch is a kernel, a copy or a memset, finished or not."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self.total = 0
        self.by_gpu = np.zeros(len(self.metadata.rows["devices"]), np.int64)
        self.knows_launches = self.has_allocations = False

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, total=add, by_gpu=iadd, knows_launches=ior, has_allocations=ior)

    def add(self, batch: Batch) -> None:
        work, rows = batch.work, batch.tables.rows
        for devices in work.device, rows["unfinished"]["device"]:
            self.total += len(devices)
            for device, members in groups(devices):
                if device >= 0:
                    self.by_gpu[device] += len(devices[members])
        if not self.knows_launches:
            self.knows_launches = bool((work.launch_ns >= 0).any() or (work.range_id >= 0).any())
        self.has_allocations |= len(rows["allocations"]) > 0
