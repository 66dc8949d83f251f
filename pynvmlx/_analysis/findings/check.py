"""The interface of a check. A check overrides only the methods that it needs."""

import collections
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.user_lines import UserLines
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Framework
from pynvmlx._analysis.findings.gaps import Gaps
from pynvmlx._analysis.findings.host_activity import HostActivity, NamedRows
from pynvmlx._analysis.findings.kernels import WHOLE
from pynvmlx._analysis.findings.lost_time import Intervals
from pynvmlx._analysis.summary.scan import Batch, Scan
from pynvmlx._analysis.summary.workers import Slot
from pynvmlx._analysis.views.api import has_only_default_calls
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import Integers
from pynvmlx._model.batches import Batches
from pynvmlx._model.tables import Table, Tables


class Check:
    """Looks for one kind of finding. The runner calls the methods in the order written here."""

    #: The value of `Finding.kind`.
    kind: ClassVar[str]
    #: The name of the check, for the lists of what was and what was not checked.
    label: ClassVar[str]
    #: If true, the check counts as unchecked when kernels are missing from the recording.
    needs_kernels: ClassVar[bool] = True
    #: If true, what it finds holds even then.
    is_certain: ClassVar[bool] = False

    def __init__(
        self,
        batches: Batches,
        lines: UserLines,
        framework: Framework,
        rows: collections.Counter[str],
    ) -> None:
        self.batches, self.metadata, self.lines = batches, batches.metadata, lines
        self.framework = framework
        #: How many rows of each table the recording has. It is complete after `survey`.
        self.rows = rows
        #: Append at most one finding per GPU. The runner reports the one with the most at stake.
        self.found: list[Finding | None] = []
        self.start()

    def start(self) -> None:
        """Set up the state of the check."""

    def connect(self, scan: Scan) -> None:
        """Ask for accumulators, whose results the check then shares with the views."""

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        """As `Accumulator.gathers`, for `survey` or else `add`. The runner sees to `found`."""
        method = "add" if is_again else "survey"
        return [] if getattr(type(self), method) is getattr(Check, method) else None

    def survey(self, batch: Batch, host: HostActivity) -> None:
        """Look at one batch in a first pass, which also has the warm-up and the shutdown."""

    def add(self, batch: Batch) -> None:
        """Look at one batch of the steady state, host by host and in order of time on each."""

    def end_host(self) -> None:
        """All batches of one host have been added."""

    def add_samples(self, device: int, samples: Table) -> None:
        """Look at the metric samples of one GPU, in a recording that has no kernels."""

    def finish(self) -> None:
        """The whole job has been added."""

    def why_unchecked(self) -> str | None:
        """If the recording could hide this problem, say why, and how to record it."""
        return None

    def why_calls_are_missing(self) -> str | None:
        """The `why_unchecked` of a check that needs synchronizing, allocating or failing calls."""
        if self.rows["api"] or has_only_default_calls(self.metadata.job):
            return None
        return "CUDA calls were not recorded. Record with `--api` or api=True."


class Explanation(NamedTuple):
    """The gaps that a check explains. Every array has one value for each of the given gaps."""

    is_explained: NDArray[Any]
    #: The stack of the launch that is reported if there are too few stack samples.
    stack_id: NDArray[Any]
    #: These two become the columns of `Intervals` that have the same names.
    detail: NDArray[Any] | int = -1
    amount: NDArray[Any] | int = 0
    #: The starts and ends of the times in which stack samples show the responsible line.
    sampled_during: tuple[Integers, Integers] | None = None
    #: The stack of the responsible call, or -1. Where it is known, it overrules the samples.
    call_stack_id: Integers | None = None


class LostTimeCheck(Check):
    """Explains gaps, or points out slow work, and then judges the total on each GPU.

    The shared code subtracts overlap, warm-up and compilation, and finds the user's lines.
    """

    #: If true, intervals that do not repeat count as warm-up and are left out.
    must_repeat: ClassVar[bool] = True
    #: Set this in a check that has `slow_work`.
    has_slow_work: ClassVar[bool] = False

    def watch_host(self, batch: Tables, calls: NamedRows, host: HostActivity) -> None:
        """Store in `host.recent` the API calls or events that `explain_gaps` needs."""

    def explain_gaps(self, gaps: Gaps, host: HostActivity) -> Explanation | None:
        return None

    def slow_work(self, batch: Tables, work: Work) -> Intervals:
        """Return the kernels or copies that waste time unless other work overlaps them."""
        raise NotImplementedError

    def lost_ns(self, intervals: Intervals, exposed_ns: Integers) -> Integers:
        """Return the time lost in each interval, given the time that no other work overlaps."""
        return exposed_ns

    def judge(self, evidence: Evidence) -> Finding | None:
        """Turn the steady-state totals of one GPU into a finding."""
        raise NotImplementedError


class SlowKernelCheck(LostTimeCheck):
    """For a check whose `slow_work` comes from `kernels.slow_kernels`."""

    has_slow_work = True
    must_repeat = False  # One long kernel wastes as much as many short ones.

    def lost_ns(self, intervals: Intervals, exposed_ns: Integers) -> Integers:
        saved_ns: Integers = np.ceil(exposed_ns * (1 - intervals.amount / WHOLE)).astype("i8")
        return saved_ns
