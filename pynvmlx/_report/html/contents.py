"""Gather the data of the page. web/types.d.ts describes its structure."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pynvmlx._analysis.calltree import code
from pynvmlx._analysis.calltree.contexts import LIBRARY_THREADS
from pynvmlx._analysis.calltree.tree import CallTree, TreeBuilder
from pynvmlx._analysis.collectives.matching import Collectives
from pynvmlx._analysis.findings.results import KINDS, caveat
from pynvmlx._analysis.summary.code import CallTreeTotals, short_paths
from pynvmlx._analysis.summary.job import JobSummary, summarize_views
from pynvmlx._analysis.summary.order import batch_order
from pynvmlx._analysis.summary.scan import Scan
from pynvmlx._analysis.summary.view import View
from pynvmlx._analysis.views import ALL, view_named
from pynvmlx._analysis.views.cuda_line import STALL_REASONS
from pynvmlx._analysis.views.module import ModuleTotals
from pynvmlx._analysis.work import Communication, Work
from pynvmlx._base import shortening
from pynvmlx._model.batches import Batches
from pynvmlx._model.intervals import unseen
from pynvmlx._model.tables import Table, Tables
from pynvmlx._report import headline, prose
from pynvmlx._report.clocks import HostClocks
from pynvmlx._report.html import memory, metrics
from pynvmlx._report.html.collectives import CollectiveCalls
from pynvmlx._report.html.frames import frame_columns
from pynvmlx._report.html.gpu_time import GpuTime
from pynvmlx._report.html.modules import ModuleTree
from pynvmlx._report.html.ranks import RankSteps
from pynvmlx._report.html.timeline import Timeline
from pynvmlx._report.text.columns import COUNTERS

#: Above these limits the timeline is downsampled. docs/page.md states them.
MAX_EVENTS = 5_000_000
MAX_SAMPLES = 200_000
#: The page keeps this many of a table's first rows.
MAX_ROWS = 20_000
_ROOM_FOR_NAMES = 90


def _columns(rows: Table) -> dict[str, Any]:
    return {name: rows[name].tolist() for name in rows.dtype.names or ()}


def _declaration(view: View) -> dict[str, Any]:
    return {
        "key": view.key,
        "title": view.title,
        "about": view.about,
        # Without a message, the page has no tab for an empty table.
        "if_empty": "" if view.in_report == "if it has rows" else view.if_empty,
        # The page puts a row's number in its name.
        "columns": [column._asdict() for column in view.columns if column.unit != "id"],
    }


def _tree(tree: CallTree) -> dict[str, Any]:
    return {
        "parent": tree.nodes["parent"],
        "frame": tree.nodes["frame"],
        "frames": frame_columns(tree.frames),
        "is_aside": tree.frames["function"][tree.nodes["frame"]] == LIBRARY_THREADS.function,
        "is_backward": code.is_under(tree, "backward"),
        "libraries": tree.libraries,
    }


def _tree_of_tables(tree: CallTree) -> dict[str, Any]:
    def rows(by: str) -> dict[str, Any]:
        found = code.grouping(tree, by)
        return {
            "rows": [row[1:] for row in found.rows],
            "owners": np.array(found.owners, np.int64),
            "is_outermost": found.is_outermost,
        }

    return _tree(tree) | {
        "is_compiling": code.is_under(tree, "compiling"),
        "has_wall_time": tree.has_wall_time,
        "sums_threads": tree.sums_threads,
        "by": {by: rows(by) for by in code.BY},
    }


def _tree_builders(metadata: Tables, summary: JobSummary, *, libraries: bool) -> list[TreeBuilder]:
    """The tables' tree, and the one that the flame graph's switch for library frames leads to."""
    if summary.shows_libraries_instead or not metadata.host_frames["is_user"].any():
        return [TreeBuilder(metadata, libraries=True)]
    return [TreeBuilder(metadata, libraries=shown) for shown in (libraries, not libraries)]


def _headline(summary: JobSummary, tree: CallTree) -> dict[str, Any]:
    steps = summary.steps
    assert steps is not None
    compile_ns = int(tree.nodes["wall_ns"][code.is_under(tree, "compiling")].clip(0).sum())
    parts = headline.step_parts(steps).values() if len(steps.steady) else ()
    return {
        "answer": " ".join(headline.answer(summary)),
        "basis": " ".join(headline.basis(summary)),
        "step_ns": steps.step_ns,
        "parts_ns": [round(ns) for ns in parts],
        "compile_wall_ns": steps.compile_wall_ns if parts else compile_ns,
    }


def _findings(summary: JobSummary, metadata: Tables, clocks: HostClocks) -> dict[str, Any]:
    assert summary.findings is not None
    raised = []
    has_peers = "lag" in summary.findings.unchecked or summary.processes > 1
    for finding in summary.findings:
        about = dataclasses.asdict(finding)
        table, row = ("processes", finding.process)
        table, row = (table, row) if row >= 0 else ("devices", finding.device)
        origin = clocks.origin_on(metadata.rows[table]["host"][row] if row >= 0 else "")
        times = about.pop("start_ns") - origin, about.pop("end_ns") - origin
        raised.append(about | {"example": times if finding.start_ns >= 0 else None})
    return {
        "raised": raised,
        "unchecked": summary.findings.unchecked,
        "caveat": caveat(summary.findings),
        "of_memory": memory.FINDINGS,
        # The page lists what was checked, and a single process has no ranks to compare.
        "labels": {kind: text for kind, text in KINDS.items() if kind != "lag" or has_peers},
    }


def _memory(
    batches: Batches, summary: JobSummary, clocks: HostClocks, *, libraries: bool
) -> list[dict[str, Any]]:
    assert summary.findings is not None
    if not (histories := memory.shown_histories(batches, summary.memory, summary.findings)):
        return []
    charts = memory.MemoryCharts(batches.metadata, len(histories), libraries=libraries)
    hosts = batches.metadata.rows["processes"]["host"]
    return [charts.of(own, clocks.origin_on(hosts[own.process])) for own in histories]


def _labels(summary: JobSummary, timeline: dict[str, Any]) -> list[tuple[str, str]]:
    """Pair each long kernel name with a short form."""
    tables = [summary.tables[name][:MAX_ROWS] for name in ("kernels", "unfinished")]
    listed = [name for rows in tables for name in rows["name"]]
    # A kernel that ran only during autotuning is in no table.
    drawn = [name for name, _ in timeline["kernel_categories"][:MAX_ROWS]]
    whole = list(dict.fromkeys(listed + drawn))
    short = shortening.shorten(
        whole, _ROOM_FOR_NAMES, lambda name: shortening.cpp_forms(name)[1:] or [name]
    )
    return [pair for pair in zip(whole, short, strict=True) if pair[0] != pair[1]]


def _notes(summary: JobSummary, clocks: HostClocks) -> list[str]:
    notes = list(summary.notes)
    if shifted := clocks.shifts:
        notes.append(
            f"By their clocks, {len(shifted):,} of the hosts began after the first had ended. The "
            "timeline starts them together with it."
        )
    elif clocks.aligned:
        which = "" if len(clocks.aligned) == summary.hosts else f"{len(clocks.aligned):,} of "
        notes.append(f"The timeline aligns {which}the hosts' clocks by the ends of collectives.")
    elif summary.hosts > 1:
        notes.append("The timeline shows each host by its own clock, and those may differ.")
    if summary.shows_libraries_instead:
        notes.append("No launch has a frame of your own code, so libraries' frames are shown.")
    return notes


def _unseen(
    metadata: Tables, clocks: HostClocks, processes: Mapping[int, Collection[int]]
) -> list[tuple[int, int, int]]:
    """For each key, the times in which none of its processes was traced."""
    hosts = metadata.rows["processes"]["host"]
    return [
        (key, start, end)
        for key, own in processes.items()
        for start, end in (
            np.column_stack(unseen(metadata, own)) - clocks.origin_on(hosts[min(own)])
        ).tolist()
    ]


def gather(batches: Batches, *, libraries: bool) -> dict[str, Any]:
    views = [view_named(name) for name in ALL if name != "tree"]  # The flame graph shows the tree.
    # The page's scripts compute the tables of code and of modules, for any selected time span.
    computed = [view for view in views if view.name not in (*code.BY, "module")]
    scan = Scan(batches, libraries=libraries)
    module_totals = scan.accumulator(ModuleTotals)
    rank_steps, calls = scan.accumulator(RankSteps), scan.accumulator(CollectiveCalls)
    if batches.metadata.has_stacks:
        scan.accumulator(CallTreeTotals)  # It finds out whether library frames must be shown.
    summary = summarize_views(scan, computed, findings=True)
    metadata = batches.metadata
    processes, devices = metadata.rows["processes"], metadata.rows["devices"]
    builders = _tree_builders(metadata, summary, libraries=libraries)
    clocks = HostClocks(metadata, scan.accumulator(Collectives).clock_offsets())
    timeline = Timeline(metadata, clocks, MAX_EVENTS)
    gpu_time = GpuTime(len(devices), metadata.window)
    communication = Communication(metadata.names)
    for process, window, next_ns in batch_order(batches):
        batch = batches.of_process(process, window)
        work = Work(batch, communication)
        timeline.add(process, batch, work, [builder.add(process, batch) for builder in builders])
        gpu_time.add(process, batch, work, next_ns)
        del batch, work  # Free this batch before the next one is read.

    sampled = np.unique(summary.tables["samples"]["device"]).tolist()
    curves = []
    for device in sampled:
        origin = clocks.origin_on(devices["host"][device])
        own = metrics.curves(batches.samples_of(device), origin, MAX_SAMPLES // len(sampled) + 1)
        curves.append(own | {"device": device})

    tables = dict(summary.tables)
    tables["samples"] = metrics.statistics(tables["samples"])
    frames, trees = metadata.rows["frames"], [builder.tree() for builder in builders]
    stored = timeline.finish([builder.numbering() for builder in builders])
    modules = ModuleTree(metadata, module_totals.modules())
    stored["kinds"] |= modules.of_stacks(stored["kinds"]["stack_id"])
    files = short_paths(
        [*frames["file"], *(file for tree in trees for file in tree.frames["file"])]
    )
    return {
        "head": list(prose.head(summary)),
        "headline": _headline(summary, trees[0]),
        "command": summary.job.command if summary.job else None,
        "wall_ns": summary.job.wall_ns if summary.job else -1,
        "has_failed": bool(summary.job and summary.job.status),
        "launches": summary.launches,
        "no_work": None if summary.launches else prose.why_no_work(summary),
        "has_stacks": summary.has_stacks,
        # XLA's ranges name compiled functions even without stacks.
        "no_calls": None if summary.has_stacks or len(trees[0].nodes) > 1 else prose.NO_STACKS,
        "losses": prose.losses(summary),
        "notes": _notes(summary, clocks),
        "window": [float(time - metadata.start_ns) for time in metadata.window],
        "is_shifted": bool(clocks.shifts or clocks.aligned),
        "findings": _findings(summary, metadata, clocks),
        "tables": {name: _columns(rows[:MAX_ROWS]) for name, rows in tables.items()},
        "sizes": {name: len(rows) for name, rows in tables.items()},
        "labels": _labels(summary, stored),
        "views": [_declaration(view) for view in views],
        "counters": [column._asdict() for column in COUNTERS],
        "reasons": STALL_REASONS,
        "paths": [pair for pair in files.items() if pair[0]],
        "processes": _columns(processes[["host", "pid", "rank", "command", "ended_cleanly"]]),
        "devices": _columns(devices[["host", "name"]]) | gpu_time.columns(),
        "unfinished": [
            (device, *(time - clocks.origin_on(devices["host"][device]) for time in span))
            for device, *span in gpu_time.unfinished
        ],
        "unseen": _unseen(
            metadata, clocks, {process: [process] for process in range(len(processes))}
        ),
        "unseen_on_gpus": _unseen(metadata, clocks, gpu_time.users),
        "stacks": {name: metadata.rows["stacks"][name] for name in ("parent", "frame")},
        "frames": frame_columns(frames),
        "tree": _tree_of_tables(trees[0]),
        "other_tree": _tree(trees[1]) if len(trees) > 1 else None,
        "modules": modules.columns(),
        "memory": _memory(batches, summary, clocks, libraries=trees[0].libraries),
        "ranks": rank_steps.columns(clocks),
        "collectives": calls.columns(clocks),
        "timeline": stored,
        "samples": curves,
    }
