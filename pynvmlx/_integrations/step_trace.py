"""Trace some consecutive steps of a training, and write and print what they show."""

import shlex
import sys
import warnings
from pathlib import Path
from typing import Any

from pynvmlx._analysis.summary.job import summarize_briefly
from pynvmlx._api.exporting import export_page
from pynvmlx._base.errors import LossWarning
from pynvmlx._base.formatting import counted
from pynvmlx._collect.ranges import enable_nvtx
from pynvmlx._collect.tracer import Tracer
from pynvmlx._model.batches import InMemory
from pynvmlx._report.text.printing import new_console
from pynvmlx._report.text.short import print_headline_and_findings

#: What the findings need: lines and modules, the calls that synchronize, and the clocks.
TRACE_DEFAULTS: dict[str, Any] = {"stacks": True, "api": True, "hz": 100}


class StepTrace:
    def __init__(
        self, skip: int, steps: int, folder: Path, rank: int, options: dict[str, Any]
    ) -> None:
        self._skip, self._steps, self._folder, self._rank = skip, steps, folder, rank
        self._tracer = Tracer(**TRACE_DEFAULTS | options)
        self._begun = 0
        #: The trainer's numbers of the first and the last step that were traced.
        self._first = self._last = 0
        enable_nvtx()  # A library looks for a tool only once, and may do so during the warm-up.

    def begin_step(self, number: int) -> bool:
        """Return False once the chosen steps are over."""
        if self._begun == self._skip + self._steps:
            return False
        if self._begun == self._skip:
            self._tracer.start()
            self._first = number
        self._begun, self._last = self._begun + 1, number
        return True

    def finish(self) -> str:
        """End tracing. Return what to tell the user, which on ranks other than 0 is nothing."""
        if self._begun <= self._skip:
            ended = f"Training ended after {counted(self._begun, 'step')}"
            return "" if self._rank else f"{ended}, so none was traced. Lower skip={self._skip}."
        with warnings.catch_warnings():
            warnings.simplefilter("default")  # As exceptions, they would lose the trace.
            warnings.simplefilter("ignore", LossWarning)  # The report lists the losses.
            trace = self._tracer.stop()
        folder = self._folder / f"step-{self._first}"
        batches, steps = InMemory(trace._data), f"Steps {self._first} to {self._last}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            trace.save(folder / f"rank-{self._rank}.pnx")
        finally:  # The findings are worth having even if the disk is full.
            if self._rank == 0:
                print(file=sys.stderr)  # The cursor may be at the end of a progress bar.
                summary = summarize_briefly(batches, with_tables=False)
                print_headline_and_findings(summary, new_console(stderr=True))
        if self._rank:
            return ""
        export_page(batches, page := folder / "rank-0.html", title=steps)
        return f"{steps} are in {page}. For more: pynvmlx report {shlex.quote(str(folder))}"
