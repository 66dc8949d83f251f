"""GPU time by kernel name. The launches of autotuning share one row, as they do by function."""

import copy
from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.calltree.plugin import COMPILING
from pynvmlx._analysis.calltree.tree import TreeBuilder
from pynvmlx._analysis.diff import matching
from pynvmlx._analysis.summary import autotuning, families
from pynvmlx._analysis.summary.counters import CounterTotals
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.scan import Batch, Scan
from pynvmlx._analysis.summary.timed import STATISTICS, Timed, TimedTotals
from pynvmlx._analysis.summary.view import DiffTable, View
from pynvmlx._analysis.summary.workers import Slot
from pynvmlx._analysis.work import Work
from pynvmlx._base import shortening
from pynvmlx._model.tables import Table


class KernelTotals(TimedTotals):
    def __init__(self, scan: Scan) -> None:
        batches, self._builder = scan.batches, None
        if autotuning.may_compile(batches.metadata):
            self._builder = TreeBuilder(batches.metadata, libraries=False)
            # This only appends the row's name to the recording's names.
            batches = families.Merged(batches, {COMPILING.function: COMPILING.function})
            self._compiling_id = batches.metadata.names.tolist().index(COMPILING.function)
        super().__init__(scan, batches.metadata.names)
        self._counters = CounterTotals(batches)

    def _work(self, batch: Batch) -> Work:
        """The batch's work, with the `name_id` of each kernel's row."""
        if self._builder is None:
            return batch.work
        work, is_compiling = (
            copy.copy(batch.work),
            autotuning.compiling_kernels(self._builder, batch),
        )
        work.name_id = np.where(is_compiling, self._compiling_id, work.name_id)
        return work

    def timed(self, batch: Batch) -> Timed:
        return _durations(self._work(batch))

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        # Sums of floats would differ in their last digits with the number of parts.
        return None if self._counters.metrics else self.durations.gathers()

    def add(self, batch: Batch) -> None:
        work = self._work(batch)
        self.durations.add(*_durations(work))
        self._counters.add_kernels(work)

    def end_pass(self) -> bool:
        is_done = super().end_pass()
        if self._builder and not is_done:  # A builder takes each batch only once.
            self._builder = TreeBuilder(self.metadata, libraries=False)
        return is_done

    def table(self) -> Table:
        return self.statistics(**self._counters.columns(with_errors=True))


def _durations(work: Work) -> Timed:
    return work.name_id, work.duration_ns[work.kernels]


def compiling_remark(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    if COMPILING.function in shown["name"]:
        yield f"{COMPILING.function} is all kernels that ran for compiling and autotuning."


VIEW = View(
    name="kernel",
    key="kernels",
    title="Kernels",
    accumulator=KernelTotals,
    columns=STATISTICS,
    diff=[DiffTable("kernels", "Kernels", "Kernel {}", calls="count", match=matching.kernels)],
    if_empty="No finished kernel was recorded.",
    label_forms=shortening.cpp_forms,
    brief_label_forms=shortening.brief_cpp_forms,
    remarks=compiling_remark,
)
