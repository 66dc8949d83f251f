"""GPU time by process. These are durations, so they compare across hosts whose clocks differ."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.work import Work
from pynvmlx._model.tables import Table, from_columns, name_array


class ProcessTotals:
    def __init__(self, processes: Table) -> None:
        self._processes = processes
        self._sums = np.zeros((4, len(processes)), np.int64)

    def add(self, process: int, work: Work) -> None:
        kernels, copies = work.duration_ns[work.kernels], work.duration_ns[work.copies]
        communication = kernels[work.communicates].sum()
        computing = kernels.sum() - communication
        self._sums[:, process] += len(work.duration_ns), computing, communication, copies.sum()

    def table(self, **more: NDArray[Any]) -> Table:
        """A row for every process, in their order."""
        processes = self._processes
        # One that covers no time was not traced, so it was not seen to be idle either.
        is_known = (self._sums[0] > 0) | (processes["start_ns"] < processes["end_ns"])
        count, computing, communication, copies = np.where(is_known, self._sums, -1)
        created, cuda = processes["created_ns"], processes["cuda_ns"]
        names = [
            f"rank {rank}" if rank >= 0 else f"process {process}"
            for process, rank in enumerate(processes["rank"].tolist())
        ]
        return from_columns(
            name=name_array(names),
            count=count,
            total_ns=np.where(is_known, computing + communication + copies, -1),
            process=np.arange(len(processes), dtype=np.int32),
            rank=processes["rank"],
            computing_ns=computing,
            communication_ns=communication,
            copy_ns=copies,
            # The kernel tells a process's start only to 10 ms, which may put it after CUDA's.
            before_cuda_ns=np.where((created < 0) | (cuda < 0), -1, np.maximum(cuda - created, 0)),
            **more,
        )
