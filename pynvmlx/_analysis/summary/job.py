"""All that a report says of a job, worked out from one piece of it at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pynvmlx._analysis.calltree import code
from pynvmlx._analysis.calltree.tree import CallTree, TreeBuilder, call_tree, rank_by_rank
from pynvmlx._analysis.findings import Findings
from pynvmlx._analysis.findings.runner import CheckRunner
from pynvmlx._analysis.summary import families
from pynvmlx._analysis.summary.cuda_lines import CudaLines
from pynvmlx._analysis.summary.totals import Totals
from pynvmlx._analysis.work import Communication, Work
from pynvmlx._model.arrays import NEVER
from pynvmlx._model.batches import Batches, Window
from pynvmlx._model.samples import metrics_of
from pynvmlx._model.tables import Job, Table

#: The table that each word after `--by` means.
TABLE_BY = {
    "kernel": "kernels",
    "copy": "copies",
    "api": "api",
    "range": "ranges",
    "process": "processes",
    "device": "devices",
}
#: Those that come from stacks. The tree has a flag of its own.
CODE_TABLE_BY = {"function": "functions", "line": "lines", "file": "files", "tree": "tree"}
_LINES_BY = {"cuda-line": "cuda_lines"}
TABLES = (*TABLE_BY.values(), "samples", "unfinished")


@dataclass
class JobSummary:
    job: Job | None
    processes: int
    hosts: int
    gpus: int
    gpus_used: int
    #: Kernels, copies and memsets, finished or not.
    launches: int
    #: A missing integer is -1 and a missing float NaN, as in a trace.
    tables: dict[str, Table]
    losses: dict[str, int]
    notes: list[str]
    has_metrics: bool
    has_stacks: bool
    has_allocations: bool
    #: If not, as in an export with no API calls, it is not known which range launched what.
    knows_launches: bool
    #: Whether library frames are shown unasked, because no launch has a frame of the user's.
    shows_libraries_instead: bool
    #: Whether wall time is a sum over several threads.
    sums_threads: bool
    has_ranks: bool
    #: How many ranks, or else processes, the tree's least, mean and most are of.
    compared: int
    #: None in a summary of one table.
    findings: Findings | None = None
    #: For each range that shares a row with others, the name of that row.
    range_families: dict[str, str] = field(default_factory=dict)

    def energy_j(self) -> float:
        """Of the GPUs that had work: the others were sampled only because they were visible."""
        devices = self.tables["devices"]
        return float(devices["energy_j"][devices["count"] > 0].sum()) if self.gpus_used else np.nan

    def energy_is_estimate(self) -> bool:
        devices = self.tables["devices"]
        return bool(devices["energy_is_estimate"][devices["count"] > 0].any())


def in_turns(batches: Batches) -> Iterator[tuple[int, Window, int]]:
    """By host and then by time: each piece, and how early the host's later ones start."""
    processes = batches.metadata.rows["processes"]
    hosts, starts = processes["host"].tolist(), processes["start_ns"].tolist()
    order = sorted(range(len(processes)), key=lambda process: (hosts[process], starts[process]))
    for _, group in itertools.groupby(order, hosts.__getitem__):
        members = list(group)
        following = [*(starts[process] for process in members[1:]), NEVER]
        for first, end in itertools.pairwise([-NEVER, *batches.cuts(members), NEVER]):
            for process, next_ns in zip(members, following, strict=True):
                yield process, (first, end), min(max(next_ns, first), end)


def _code_table(tree: CallTree, by: str | None) -> dict[str, Table]:
    by = by or "function"
    return {CODE_TABLE_BY[by]: code.nodes(tree) if by == "tree" else code.summary(tree, by)}


def summarize(batches: Batches, by: str | None = None, *, libraries: bool = False) -> JobSummary:
    """With the usual tables, led by the functions if there are stacks, or just that of `by`."""
    summary = summarize_unmerged(batches, by, libraries=libraries)
    if "ranges" in summary.tables and (
        merged := families.to_merge(summary.tables["ranges"], summary.processes)
    ):
        summary.tables |= summarize_unmerged(families.Merged(batches, merged), "range").tables
        summary.range_families = merged
    return summary


def summarize_unmerged(
    batches: Batches, by: str | None = None, *, libraries: bool = False
) -> JobSummary:
    """The same with a row for every name of a range, which takes one reading less."""
    wanted = TABLES if by is None else ((TABLE_BY | CODE_TABLE_BY | _LINES_BY)[by],)
    processes, devices = (batches.metadata.rows[name] for name in ("processes", "devices"))
    totals = Totals(batches, (*wanted, "kernels") if by in _LINES_BY else wanted)
    has_stacks = batches.metadata.has_stacks
    lines = CudaLines(batches.metadata) if by is None or by in _LINES_BY else None
    checks = CheckRunner(batches) if by is None else None
    builder, tree, turns = None, None, in_turns(batches)
    if by in CODE_TABLE_BY or (by is None and has_stacks):
        builder = TreeBuilder(batches.metadata, libraries=libraries)
        if by == "tree":
            turns = ((*turn, NEVER) for turn in rank_by_rank(batches, builder))
    for process, window, next_ns in turns:
        batch = batches.of_process(process, window)
        work = totals.add(process, batch, next_ns)
        if checks:
            checks.add(process, batch, work, window)
        if builder:
            builder.add(process, batch)
        if lines:
            lines.add(batch)
        del batch, work  # Or two would be held while the next is read.
    for device in range(len(devices)) if "devices" in wanted else ():
        totals.gpus.add_samples(device, samples := batches.samples_of(device))
        if checks:
            checks.add_samples(device, samples)
        del samples
    # Reading finds damage. Every piece has now been read once, and reading again adds no news.
    losses, notes = dict(batches.metadata.losses), list(batches.metadata.notes)
    while not totals.settle():
        for process, window, _ in in_turns(batches):
            totals.add_durations(batches.of_process(process, window))
    tables = {name: rows for name, rows in totals.tables() if name in wanted}
    if lines and (len(hottest := lines.table(totals.kernel_ns)) or by):
        tables["cuda_lines"] = hottest
    if builder:
        tree = call_tree(batches, libraries=True) if builder.hides_all_work else builder.tree()
        tables = _code_table(tree, by) | tables
    return JobSummary(
        job=batches.metadata.job,
        processes=len(processes),
        hosts=len(set((processes if len(processes) else devices)["host"])),
        gpus=len(devices),
        gpus_used=int(np.count_nonzero(totals.gpus.launches)),
        launches=totals.launches,
        tables=tables,
        losses=losses,
        notes=notes,
        has_stacks=has_stacks,
        has_allocations=totals.has_allocations,
        knows_launches=totals.knows_launches,
        has_metrics=bool(metrics_of(batches.metadata.rows["samples"])),
        shows_libraries_instead=bool(tree and tree.libraries and not libraries),
        sums_threads=bool(tree and tree.sums_threads),
        has_ranks=bool((processes["rank"] >= 0).any()),
        compared=tree.ranks if tree else 0,
        findings=checks.findings(losses) if checks else None,
    )


def findings_of(batches: Batches) -> Findings:
    """Those of `summarise`, without the work that its tables take."""
    checks, communication = CheckRunner(batches), Communication(batches.metadata.names)
    for process, window, _ in in_turns(batches):
        batch = batches.of_process(process, window)
        checks.add(process, batch, Work(batch, communication), window)
        del batch
    for device in range(len(batches.metadata.rows["devices"])):
        checks.add_samples(device, batches.samples_of(device))
    return checks.findings(batches.metadata.losses)
