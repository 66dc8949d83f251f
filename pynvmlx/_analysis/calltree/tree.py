"""The call tree of a job, with the GPU time, launches and wall time of each node.

`call_tree` reads one batch at a time, so its memory grows only with the number of nodes. Besides
the recorded frames, the tree has these kinds of pseudo-frame:

- "scope": code that a framework compiled, below the line that called it. For XLA that is `jit(f)`
  and then inner functions and named scopes, such as `jit(g)` and `jit(g)/scope`. If library frames
  are hidden, there is also `torch.compile(f)`.
- "inside": a module or a library's function, below a line that is opened (see `opening.py`). It has
  the file and line of that call.
- "compiling": `(compiling)`, above the frames that trace, compile or autotune.
- "unattributed", which is always a root. `(no stack)` also has the samples whose stack could not be
  read. `(no user frame)` exists only if library frames are hidden. `(library threads)` is the wall
  time outside the user's code on threads that are not the main thread and have launched nothing.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.contexts import LIBRARY_THREADS, ROOT, Contexts
from pynvmlx._analysis.calltree.plugin import Plugin
from pynvmlx._model.arrays import NEVER, Integers, columns, groups
from pynvmlx._model.batches import Batches, Window
from pynvmlx._model.tables import DTYPES, WORK, Table, Tables, from_columns

_LAUNCHES, _GPU, _WALL = range(3)


@dataclass
class CallTree:
    #: `parent` (an earlier row, or -1), `frame`, and the node's own `launches`, `gpu_ns` and
    #: `wall_ns`, which exclude its children. Without stack samples every `wall_ns` is -1. Nodes
    #: with no time and no launch in or below them are left out.
    nodes: Table
    #: Like `Trace.frames`. If a frame has no source file, `file` is the base name of its module.
    frames: Table
    has_wall_time: bool
    #: Whether wall time is summed over several threads, of one or more processes.
    sums_threads: bool
    #: Whether library frames are shown, either on request or because no launch has a user frame.
    libraries: bool
    #: For each node, the min, mean and max over the ranks, with children: `min_ns`, `mean_ns`,
    #: `max_ns`, and the same with `_wall_ns`. All are -1 unless the batches came rank by rank.
    spread: Table
    #: The number of ranks in `spread`. In a job without ranks, each process counts as one.
    ranks: int


def inclusive(parents: NDArray[Any], own: Integers) -> Integers:
    """Add to each node the values of all nodes below it. The nodes are on the last axis."""
    depths, above = np.zeros(len(parents), np.int64), parents.astype(np.int64)
    depths[above >= 0] = 1
    while len(pending := np.flatnonzero(above >= 0)):
        depths[pending] += depths[above[pending]]
        above[pending] = above[above[pending]]
    sums, everyone = own.copy(), np.arange(len(parents))
    for depth, members in reversed(list(groups(depths))):
        for figure in np.atleast_2d(sums) if depth else ():
            np.add.at(figure, parents[members], figure[everyone[members]])
    return sums


def _widened(figures: Integers, size: int) -> Integers:
    return np.pad(figures, [(0, 0), (0, size - figures.shape[1])])


class _Spread:
    """The min, sum and max over the ranks. If a rank lacks a node, its time there is 0."""

    def __init__(self) -> None:
        self.count = 0
        self._figures = np.zeros((3, 0), np.int64)

    def add(self, times: Integers) -> None:
        low, total, high = _widened(self._figures, len(times))
        low = np.minimum(low, times) if self.count else times
        self._figures = np.stack([low, total + times, np.maximum(high, times)])
        self.count += 1

    def columns(self, suffix: str, size: int) -> dict[str, Integers]:
        figures = np.full((3, size), -1, np.int64)
        if self.count:
            figures = _widened(self._figures, size)
            figures[1] = (figures[1] + self.count // 2) // self.count
        return dict(zip((f"min{suffix}", f"mean{suffix}", f"max{suffix}"), figures, strict=True))


@dataclass
class _Process:
    """The state of a process that is carried from one batch to the next."""

    plugins: list[Plugin]
    #: Without a pid, as in a jax.profiler trace, any thread may be the main thread.
    has_pid: bool
    active_threads: set[int] = field(default_factory=set)


class TreeBuilder:
    """Add each batch once, host by host or rank by rank."""

    def __init__(self, metadata: Tables, *, libraries: bool) -> None:
        self._metadata = metadata
        self._libraries = libraries or not metadata.host_frames["is_user"].any()
        self._contexts = Contexts(metadata, libraries=self._libraries)
        self._host: str | None = None
        self._processes: dict[int, _Process] = {}
        self._own = self._before_rank = np.zeros((3, 0), np.int64)
        self._gpu_spread, self._wall_spread = _Spread(), _Spread()
        #: This stops growing at two threads, which is enough to know that there are several.
        self._sampled_threads: set[tuple[int, int]] = set()
        self._has_stacked_work = self._has_user_work = False
        self._rank_is_sampled = self._rank_is_traced = False

    @property
    def hides_all_work(self) -> bool:
        """True if no launch has a user frame. The tree must then be rebuilt with libraries."""
        return not self._libraries and self._has_stacked_work and not self._has_user_work

    def add(self, process: int, batch: Tables) -> tuple[Integers, Integers]:
        """Return the node of each launch and stack sample. `numbering` maps nodes to rows."""
        host, pid = self._metadata.rows["processes"][["host", "pid"]][process].tolist()
        if host != self._host:
            self._host, self._processes = host, {}
        if process not in self._processes:
            plugins = [plugin(self._metadata) for plugin in self._contexts.plugins]
            self._processes[process] = _Process(plugins, pid >= 0, {pid})
        work, durations = self._work(self._processes[process], batch)
        samples, waits = self._samples(self._processes[process], batch)
        self._own = _widened(self._own, len(self._contexts.parents))
        self._own[_LAUNCHES] += np.bincount(work, minlength=self._own.shape[1])
        np.add.at(self._own[_GPU], work, durations)
        np.add.at(self._own[_WALL], samples, waits)
        if len(samples) and len(self._sampled_threads) < 2:
            threads = batch.rows["stack_samples"]["thread"]
            self._sampled_threads |= {(process, threads.min()), (process, threads.max())}
        self._rank_is_sampled |= len(samples) > 0
        self._rank_is_traced |= len(work) > 0 or batch.start_ns < batch.end_ns
        return work, samples

    def __getstate__(self) -> dict[str, Any]:
        """Only what `join` needs is sent from a worker."""
        contexts = self._contexts
        paths = contexts.parents, [contexts.frames[at] for at in contexts.frame_ids]
        kept = "_own", "_sampled_threads", "_has_stacked_work", "_has_user_work"
        return {name: getattr(self, name) for name in kept} | {"paths": paths}

    def join(self, other: Any) -> "TreeBuilder":
        """Add the tree that a worker has built of other processes."""
        nodes: dict[int, int] = {ROOT: ROOT}
        for node, (parent, frame) in enumerate(zip(*other.paths, strict=True)):
            nodes[node] = self._contexts.child(nodes[parent], frame)
        self._own = _widened(self._own, len(self._contexts.parents))
        self._own[:, list(nodes.values())[1:]] += other._own
        self._sampled_threads |= other._sampled_threads
        self._has_stacked_work |= other._has_stacked_work
        self._has_user_work |= other._has_user_work
        return self

    def end_rank(self, *, is_compared: bool) -> None:
        """End the batches of one rank. A rank that was not traced is not counted as idle."""
        own = self._own - _widened(self._before_rank, self._own.shape[1])
        if is_compared and self._rank_is_traced:
            gpu, wall = inclusive(np.array(self._contexts.parents, np.int64), own[_GPU:])
            self._gpu_spread.add(gpu)
            if self._rank_is_sampled:
                self._wall_spread.add(wall)
        self._before_rank, self._processes = self._own.copy(), {}
        self._rank_is_sampled = self._rank_is_traced = False

    def _work(self, state: _Process, batch: Tables) -> tuple[Integers, Integers]:
        starts, ends, stack_ids, threads = columns(
            [batch.rows[name] for name in WORK], "start_ns end_ns stack_id thread"
        )
        nodes, has_user = self._contexts.of_stacks(stack_ids)
        self._has_stacked_work |= bool((stack_ids >= 0).any())
        self._has_user_work |= bool(has_user.any())
        state.active_threads.update(thread for thread, _ in groups(threads))
        for which, origins in filter(None, (p.origins(batch, has_user) for p in state.plugins)):
            nodes = self._contexts.with_origins(nodes, which, origins)
        return self._contexts.with_traced(nodes, stack_ids), ends - starts

    def _samples(self, state: _Process, batch: Tables) -> tuple[Integers, Integers]:
        starts, ends, stack_ids, threads = columns(
            [batch.rows["stack_samples"]], "start_ns end_ns stack_id thread"
        )
        nodes, has_user = self._contexts.of_stacks(stack_ids)
        is_library_thread = (
            ~has_user & (stack_ids >= 0) & ~np.isin(threads, list(state.active_threads))
        )
        if state.has_pid and is_library_thread.any():
            nodes[is_library_thread] = self._contexts.child(ROOT, LIBRARY_THREADS)
        return nodes, np.maximum(ends - starts, 0)

    def is_compiling(self, nodes: Integers) -> NDArray[np.bool_]:
        return self._contexts.is_compiling(nodes)

    def numbering(self) -> Integers:
        """Return each node's row in the tree, or -1 if it is empty. The last entry is for ROOT."""
        launches, _, wall = self._own
        is_used = inclusive(np.array(self._contexts.parents, np.int64), launches + wall) > 0
        return np.append(np.where(is_used, np.cumsum(is_used) - 1, ROOT), ROOT)

    def tree(self) -> CallTree:
        parents = np.array(self._contexts.parents, np.int64)
        launches, gpu, wall = self._own
        renumbered = self.numbering()
        is_used = renumbered[:-1] >= 0
        nodes = from_columns(
            parent=renumbered[parents],
            frame=np.array(self._contexts.frame_ids, np.int64),
            launches=launches,
            gpu_ns=gpu,
            wall_ns=wall if self._sampled_threads else np.full_like(wall, -1),
        )
        spread = from_columns(
            **self._gpu_spread.columns("_ns", len(nodes)),
            **self._wall_spread.columns("_wall_ns", len(nodes)),
        )
        return CallTree(
            nodes=nodes[is_used],
            frames=np.array([tuple(frame) for frame in self._contexts.frames], DTYPES["frames"]),
            has_wall_time=bool(self._sampled_threads),
            sums_threads=len(self._sampled_threads) > 1,
            libraries=self._libraries,
            spread=spread[is_used],
            ranks=self._gpu_spread.count,
        )


def rank_by_rank(batches: Batches, builder: TreeBuilder) -> Iterator[tuple[int, Window]]:
    """Yield the batches to add to the builder, and tell the builder when each rank ends.

    If only some processes have ranks, the others count in the sums but are not compared.
    """
    ranks = batches.metadata.rows["processes"]["rank"]
    has_ranks, everyone = bool((ranks >= 0).any()), np.arange(len(ranks))
    for rank, members in groups(ranks if has_ranks else everyone):
        for process in everyone[members].tolist():
            for window in itertools.pairwise([-NEVER, *batches.cuts([process]), NEVER]):
                yield process, window
        builder.end_rank(is_compared=rank >= 0)


def call_tree(batches: Batches, *, libraries: bool = False) -> CallTree:
    """Build the tree. Without `libraries`, library time goes to the innermost user line."""
    builder = TreeBuilder(batches.metadata, libraries=libraries)
    for process, window in rank_by_rank(batches, builder):
        builder.add(process, batches.of_process(process, window))
    return call_tree(batches, libraries=True) if builder.hides_all_work else builder.tree()
