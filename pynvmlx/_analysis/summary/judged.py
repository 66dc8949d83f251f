"""Compute tables of the steady steps in the second pass, which the findings need anyway."""

from collections.abc import Sequence

from pynvmlx._analysis.steps.finder import StepFinder
from pynvmlx._analysis.steps.steady import Steady, launched_in
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.view import View
from pynvmlx._analysis.summary.workers import Slot, together
from pynvmlx._model.tables import Table


class JudgedTables(Accumulator):
    """Set `views` before the scan. Each gets one pass, so its medians may be unknown.

    The tables cover the steady steps, or else what cudaProfilerStart has marked, or else the job.
    """

    views: Sequence[View] = ()

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._steps, self._libraries = scan.accumulator(StepFinder).steps, scan.libraries
        self._scan: Scan | None = None

    def end_pass(self) -> bool:
        if self._scan:
            for accumulator in self._scan.accumulators.values():
                accumulator.end_pass()
            return True
        batches = Steady(self.batches, self._steps) if self._steps.judged else self.batches
        self._scan = Scan(batches, libraries=self._libraries)
        for view in self.views:
            self._scan.accumulator(view.accumulator)
        return not self.views

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        accumulators = self._scan.accumulators.values() if self._scan else ()
        return together(each.gathers(is_again=False) for each in accumulators)

    def add_again(self, batch: Batch) -> None:
        assert self._scan
        if self._steps.judged:
            judged = self._steps.judged.get(batch.process)
            if judged is None or (len(self._steps.steady) and not judged.steady_steps):
                return
            batch = launched_in(batch, judged)
        for accumulator in self._scan.accumulators.values():
            accumulator.add(batch)

    def tables(self) -> dict[str, Table]:
        assert self._scan
        return {view.key: self._scan.accumulator(view.accumulator).table() for view in self.views}
