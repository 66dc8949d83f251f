"""GPU time by module of a model: PyTorch's nn.Module, or a named scope of Flax, Haiku or JAX."""

import collections
import statistics
from collections.abc import Iterator
from operator import iadd
from typing import NamedTuple

import numpy as np

from pynvmlx._analysis.calltree import module_paths, xla
from pynvmlx._analysis.calltree.compiling import is_compiler
from pynvmlx._analysis.calltree.module_paths import Path
from pynvmlx._analysis.summary import code
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._model.arrays import Integers, columns, nearest
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import WORK, Table, Tables

NO_MODULE = "(no module)"
#: A layer has its own row if its time is further than this from the median of its siblings.
_MAX_DEVIATION = 0.25
_LAUNCHES, _GPU, _BACKWARD = range(3)
DESCRIPTION = [("type", "O"), ("instances", "i8"), ("depth", "i8")]
_FIGURES = [(name, "i8") for name in ("count", "total_ns", "self_ns", "backward_ns")]
_DTYPE = np.dtype([("name", "O"), *_FIGURES, *DESCRIPTION])


def module_frames(metadata: Tables, stack_ids: Integers) -> Integers:
    """Return the frame that names the innermost module of each stack, or -1.

    Autotuning belongs to no module, or it would swamp the layer that happens to run first.
    """
    stacks, frames = metadata.rows["stacks"], metadata.rows["frames"]
    found = nearest(stacks, np.isin(frames["kind"], ["module", "traced"]), stack_ids)
    names = frames[["function", "file"]].tolist()
    compiles = np.array([is_compiler(function or "", file or "") for function, file in names], bool)
    found[nearest(stacks, compiles, stack_ids) >= 0] = -1
    return found


class Row(NamedTuple):
    name: str
    depth: int
    #: The modules that are folded into it.
    paths: list[Path]


class Modules:
    """The tree of modules, from figures by frame: a count, what ranks them, and any others."""

    def __init__(self, frames: Table, by_frame: Integers) -> None:
        self.path_of_frame: dict[int, Path] = {}
        self.types: dict[Path, str | None] = {}
        zeros = np.zeros(len(by_frame), np.int64).copy
        self.own: dict[Path, Integers] = collections.defaultdict(zeros)
        self.totals: dict[Path, Integers] = collections.defaultdict(zeros)
        self._children: dict[Path, set[Path]] = collections.defaultdict(set)
        for frame in (Frame(*row) for row in frames[frames["kind"] == "module"].tolist()):
            self.types[module_paths.path_of(frame)] = frame.module
        self.model = module_paths.only_model(self.types)
        for index in np.flatnonzero(by_frame.any(axis=0)).tolist():
            frame = Frame(*frames[index].tolist()) if index < len(frames) else Frame()
            self.path_of_frame[index] = path = self._path_of(frame) or (NO_MODULE,)
            figures = by_frame[:, index].copy()
            if frame.kind == "traced" and xla.is_backward(frame.module or ""):
                figures[_BACKWARD] = figures[_GPU]
            self.own[path] += figures
            for length in range(1, len(path) + 1):
                self.totals[path[:length]] += figures
                self._children[path[: length - 1]].add(path[:length])
        self.types.setdefault((NO_MODULE,), None)
        self.repeated = module_paths.repeated(self.types)

    def _path_of(self, frame: Frame) -> Path:
        if frame.kind == "module":
            return module_paths.path_of(frame)
        path = xla.module_path(frame.module or "")
        for length in range(1, len(path) + 1):
            self.types.setdefault(path[:length], None)
        return path

    def rows(self) -> list[Row]:
        """Return the rows depth first. Among siblings the longest comes first."""
        return [] if set(self.totals) <= {(NO_MODULE,)} else list(self._below((), [()], 0))

    def total(self, row: Row) -> Integers:
        return np.asarray(np.sum([self.totals[path] for path in row.paths], axis=0))

    def described(self, row: Row) -> tuple[str | None, int, int]:
        """Return the values of the columns in `DESCRIPTION`."""
        types = sorted({kind for path in row.paths if (kind := self.types.get(path))})
        return ", ".join(types) or None, len(row.paths), row.depth

    def _below(self, folded: Path, parents: list[Path], depth: int) -> Iterator[Row]:
        groups = self._groups([child for parent in parents for child in self._children[parent]])
        times = {name: sum(self.totals[p][_GPU] for p in paths) for name, paths in groups.items()}
        for name in sorted(groups, key=lambda name: (-times[name], name)):
            path, paths = (*folded, name), groups[name]
            # A container such as a ModuleList is never called, and has no row.
            is_called = any(each in self.types for each in paths)
            if is_called:
                yield Row(module_paths.name_of(path, self.model), depth, paths)
            yield from self._below(path, paths, depth + is_called)

    def _groups(self, paths: list[Path]) -> dict[str, list[Path]]:
        groups, times = collections.defaultdict(list), collections.defaultdict(list)
        for path in paths:
            groups[path[-1]].append(path)
        layers = collections.defaultdict(list)
        for name, members in groups.items():
            if all(member in self.repeated for member in members):
                layers[module_paths.pattern_of(name)].append(name)
                mean = statistics.fmean(self.totals[member][_GPU] for member in members)
                times[module_paths.pattern_of(name)].append(mean)
        for pattern, names in layers.items():
            median = statistics.median(times[pattern])
            pairs = zip(names, times[pattern], strict=True)
            alike = [name for name, ns in pairs if abs(ns - median) <= _MAX_DEVIATION * median]
            if len(alike) > 1:
                groups[pattern] = [path for name in alike for path in groups.pop(name)]
        return groups


class ModuleTotals(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        # The last entry is for a `stack_id` of -1.
        self._by_stack = np.zeros((2, len(self.metadata.rows["stacks"]) + 1), np.int64)
        self._has_modules = bool(
            np.isin(self.metadata.rows["frames"]["kind"], ["module", "traced"]).any()
        )

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, _by_stack=iadd)

    def add(self, batch: Batch) -> None:
        if self._has_modules:
            work = [batch.tables.rows[name] for name in WORK]
            starts, ends, stack_ids = columns(work, "start_ns end_ns stack_id")
            np.add.at(self._by_stack[_LAUNCHES], stack_ids, 1)
            np.add.at(self._by_stack[_GPU], stack_ids, ends - starts)

    def modules(self) -> Modules:
        stacks, frames = self.metadata.rows["stacks"], self.metadata.rows["frames"]
        used = np.flatnonzero(self._by_stack[_LAUNCHES])
        launches, gpu = self._by_stack[:, used]
        used[used == len(stacks)] = -1
        is_backward = nearest(stacks, frames["kind"] == "backward", used) >= 0
        by_frame, owners = (
            np.zeros((3, len(frames) + 1), np.int64),
            module_frames(self.metadata, used),
        )
        for sums, values in zip(by_frame, (launches, gpu, gpu * is_backward), strict=True):
            np.add.at(sums, owners, values)
        return Modules(frames, by_frame)

    def table(self) -> Table:
        modules, rows = self.modules(), []
        for row in modules.rows():
            count, total, backward = modules.total(row)
            own = sum(modules.own[path][_GPU] for path in row.paths)
            rows.append((row.name, count, total, own, backward, *modules.described(row)))
        return np.array(rows, _DTYPE)


def _prepare(rows: Table, summary: JobSummary) -> Table:
    # Outside the modules, what is not backward may be the optimizer's or the data loader's.
    forward = np.where(rows["name"] == NO_MODULE, -1, rows["total_ns"] - rows["backward_ns"])
    return code.with_columns(code.with_share(rows, summary), forward_ns=forward)


def _labels(shown: Table, summary: JobSummary) -> Iterator[str]:
    for name, kind, count, depth in shown[["name", "type", "instances", "depth"]].tolist():
        about = [f"{count} x"] * (count > 1) + [kind] * (kind not in (None, name))
        yield " " * depth + name + (f" ({' '.join(about)})" if about else "")


def all_folded(rows: Table) -> Table:
    """Which layers have rows of their own depends on their times, and so on the run."""
    rows["name"] = [
        ".".join(map(module_paths.pattern_of, name.split("."))) for name in rows["name"]
    ]
    return rows


def largest(rows: Table, count: int | None, column: str = "total_ns") -> Table:
    """A parent comes before its children and is at least as large, so it is never left out."""
    return rows[np.sort(np.argsort(-rows[column], kind="stable")[:count])]


VIEW = View(
    name="module",
    key="modules",
    title="Modules",
    about="GPU time of each module, with the modules inside it",
    accumulator=ModuleTotals,
    columns=[
        Column("share", "Share", "percent"),
        Column("total_ns", "GPU", "ns", "GPU time of its forward and backward passes"),
        Column(
            "self_ns", "Self GPU", "ns", "GPU time without the modules inside it", is_summed=True
        ),
        Column("forward_ns", "Forward", "ns"),
        Column("backward_ns", "Backward", "ns", is_optional=True),
        Column("count", "Launches", "count"),
    ],
    diff=[
        DiffTable("modules", "Modules (GPU time)", "The GPU time of module {}", prepare=all_folded)
    ],
    if_empty="No work was launched inside a PyTorch module, or a named scope of JAX.",
    in_report="if it has rows",
    needs_stacks=True,
    top=largest,
    prepare=_prepare,
    labels=_labels,
    label_forms=lambda label: [label, label.partition(" (")[0] or label],
)
