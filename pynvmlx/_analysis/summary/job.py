"""Compute views of a job. `Trace.summary`, `report`, `diff` and the page all start here."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from pynvmlx._analysis.calltree.tree import CallTree, rank_by_rank
from pynvmlx._analysis.findings import Findings
from pynvmlx._analysis.findings.runner import CheckRunner
from pynvmlx._analysis.memory.compiled import Needs, needs_in
from pynvmlx._analysis.memory.history import History, MemoryReplay
from pynvmlx._analysis.steps.finder import StepFinder, Steps, find_steps
from pynvmlx._analysis.steps.steady import Steady
from pynvmlx._analysis.summary.code import CallTreeTotals
from pynvmlx._analysis.summary.judged import JudgedTables
from pynvmlx._analysis.summary.launches import LaunchCounts
from pynvmlx._analysis.summary.scan import AUTOMATIC, Scan, StepChoice
from pynvmlx._analysis.summary.view import View
from pynvmlx._analysis.views import ALL, view_named
from pynvmlx._model.arrays import NEVER
from pynvmlx._model.batches import Batches
from pynvmlx._model.samples import metrics_of
from pynvmlx._model.tables import Job, Table


@dataclass
class JobSummary:
    views: list[View]
    #: Each view's rows, by its key.
    tables: dict[str, Table]
    job: Job | None
    processes: int
    hosts: int
    gpus: int
    gpus_used: int
    #: Kernels, copies and memsets, finished or not.
    launches: int
    losses: dict[str, int]
    notes: list[str]
    has_metrics: bool
    has_stacks: bool
    has_allocations: bool
    has_ranks: bool
    #: Whether the GPU was traced only in captures or windows.
    has_intervals: bool
    #: False if GPU work has no link to its launch, as in an export without API calls.
    knows_launches: bool
    #: None unless a view needed it.
    tree: CallTree | None
    #: True if library frames are shown because no launch has a frame of the user's code.
    shows_libraries_instead: bool
    findings: Findings | None
    #: None unless the findings or a view needed them.
    steps: Steps | None
    #: Those of the process with the highest peak, if the findings or a view needed them.
    memory: list[History]
    compiled_needs: list[Needs]
    #: The short report's tables, which cover only what is judged.
    judged_tables: dict[str, Table] = field(default_factory=dict)

    @property
    def is_single_view(self) -> bool:
        return len(self.views) == 1

    def energy_j(self) -> float:
        """The energy of the GPUs that had work. Others were sampled only for being visible."""
        devices = self.tables["devices"]
        return float(devices["energy_j"][devices["count"] > 0].sum()) if self.gpus_used else np.nan

    def energy_is_estimate(self) -> bool:
        devices = self.tables["devices"]
        return bool(devices["energy_is_estimate"][devices["count"] > 0].any())


def report_views(batches: Batches) -> list[View]:
    """The views of the report without `--by`."""
    views = (view for view in map(view_named, ALL) if view.in_report != "never")
    return [view for view in views if batches.metadata.has_stacks or not view.needs_stacks]


def summarize_views(scan: Scan, views: Iterable[View], *, findings: bool = False) -> JobSummary:
    """Compute all these views in one pass over the job."""
    batches = scan.batches
    accumulators = [(view, scan.accumulator(view.accumulator)) for view in views]
    launches = scan.accumulator(LaunchCounts)
    checks = scan.accumulator(CheckRunner) if findings else None
    calls: CallTreeTotals | None = scan.accumulators.get(CallTreeTotals)
    if calls and [view.name for view, _ in accumulators] == ["tree"]:  # It compares the ranks.
        scan.run((*position, NEVER) for position in rank_by_rank(batches, calls.builder))
    else:
        scan.run()
    tables = {view.key: accumulator.table() for view, accumulator in accumulators}
    processes, devices = (batches.metadata.rows[name] for name in ("processes", "devices"))
    return JobSummary(
        views=[view for view, _ in accumulators],
        tables=tables,
        job=batches.metadata.job,
        processes=len(processes),
        hosts=len(set((processes if len(processes) else devices)["host"])),
        gpus=len(devices),
        gpus_used=int(np.count_nonzero(launches.by_gpu)),
        launches=launches.total,
        losses=scan.losses,
        notes=scan.notes,
        has_metrics=bool(metrics_of(batches.metadata.rows["samples"])),
        has_stacks=batches.metadata.has_stacks,
        has_allocations=launches.has_allocations,
        has_ranks=bool((processes["rank"] >= 0).any()),
        has_intervals=len(batches.metadata.rows["intervals"]) > 0,
        knows_launches=launches.knows_launches,
        tree=calls.tree if calls else None,
        shows_libraries_instead=bool(calls and calls.tree.libraries and not scan.libraries),
        findings=checks.findings(scan.losses) if checks else None,
        steps=finder.steps if (finder := scan.accumulators.get(StepFinder)) else scan.steps,
        memory=replay.fullest if (replay := scan.accumulators.get(MemoryReplay)) else [],
        compiled_needs=needs_in(batches.metadata.names) if replay else [],
    )


def _scan(batches: Batches, step_choice: StepChoice, *, libraries: bool) -> Scan:
    if step_choice == AUTOMATIC:
        return Scan(batches, libraries=libraries)
    steps = find_steps(batches, step_choice)
    return Scan(Steady(batches, steps, keeps_between=True), libraries=libraries, steps=steps)


def summarize(
    batches: Batches,
    by: str | None = None,
    *,
    libraries: bool = False,
    step_choice: StepChoice = AUTOMATIC,
) -> JobSummary:
    """Compute the view that `by` names, or else the full report with its findings.

    If steps are chosen by hand, the tables cover the first steady one to the last.
    """
    scan = _scan(batches, step_choice, libraries=libraries)
    if by:
        return summarize_views(scan, [view_named(by)])
    summary = summarize_views(scan, report_views(batches), findings=True)
    for view in tuple(summary.views):
        if view.in_report == "if it has rows" and not len(summary.tables[view.key]):
            summary.views.remove(view)
            del summary.tables[view.key]
    return summary


def summarize_briefly(
    batches: Batches,
    *,
    with_tables: bool = True,
    libraries: bool = False,
    step_choice: StepChoice = AUTOMATIC,
) -> JobSummary:
    """Compute what the short report needs: the steps, the findings and the `judged_tables`."""
    scan = _scan(batches, step_choice, libraries=libraries)
    judged = scan.accumulator(JudgedTables)
    if with_tables:
        views = map(view_named, ("module", "line", "kernel", "copy"))
        judged.views = [v for v in views if batches.metadata.has_stacks or not v.needs_stacks]
    of_whole_job = "interval", "estimate", "api", "device", "samples", "process", "unfinished"
    summary = summarize_views(scan, map(view_named, of_whole_job), findings=True)
    summary.judged_tables = judged.tables()
    return summary


def table_of(batches: Batches, view: View, *, libraries: bool) -> Table:
    scan = Scan(batches, libraries=libraries)
    accumulator = scan.accumulator(view.accumulator)
    scan.run()
    return accumulator.table()


def findings_of(batches: Batches) -> Findings:
    scan = Scan(batches)
    checks = scan.accumulator(CheckRunner)
    scan.run()
    return checks.findings(scan.losses)
