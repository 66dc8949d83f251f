"""The call tree as tables: by function, by line, by file, and node by node."""

import collections
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.contexts import LIBRARY_THREADS, MARKERS, NO_USER_FRAME, ROOT
from pynvmlx._analysis.calltree.tree import CallTree, inclusive
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Table, from_columns

_WHERE = np.dtype(
    [("function", "O"), ("file", "O"), ("line", "i4"), ("source", "O"), ("is_inside", "?")]
)


class _Row(NamedTuple):
    #: Frames with equal keys share a row.
    key: Hashable
    name: str
    function: str | None = None
    file: str | None = None
    line: int = -1
    source: str | None = None
    #: Whether `function` is inside the library call at that line.
    is_inside: bool = False


def _function(frame: Frame) -> _Row:
    key = frame.function, frame.file, frame.first_line
    row = _Row(key, frame.function, frame.function, frame.file or None, frame.first_line)
    return row._replace(is_inside=frame.kind == "inside")


def _line(frame: Frame) -> _Row:
    if frame.line < 0:
        return _function(frame)._replace(line=-1)
    name = f"{frame.file}:{frame.line}"
    if is_inside := frame.kind == "inside":
        name += f" > {frame.function}"
    return _Row(name, name, frame.function, frame.file or None, frame.line, frame.source, is_inside)


def _file(frame: Frame) -> _Row:
    name = frame.file or frame.function
    return _Row(name, name, file=frame.file or None)


#: For each table: the row of a frame, and the kinds of frame whose self time goes to the caller.
BY: dict[str, tuple[Callable[[Frame], _Row], tuple[str, ...]]] = {
    "function": (_function, ("inferred", "cut", "captured", "backward", "fused")),
    "line": (_line, (*MARKERS, "scope", "module")),
    "file": (_file, (*MARKERS, "scope", "module", "node")),
}


def _walk(parents: list[int], order: list[int]) -> Iterator[tuple[int, int]]:
    """Yield each node and its depth, depth first. Siblings come in the given order."""
    children = collections.defaultdict(list)
    for node in reversed(order):
        children[parents[node]].append(node)
    pending = [(root, 0) for root in children[ROOT]]
    while pending:
        node, depth = pending.pop()
        yield node, depth
        pending += [(child, depth + 1) for child in children.get(node, ())]


def _is_outermost(parents: list[int], rows: list[int]) -> NDArray[np.bool_]:
    """Find the nodes with no ancestor in the same row, so that recursion is counted once."""
    is_outermost = np.zeros(len(parents), bool)
    path: list[int] = []
    on_path: collections.Counter[int] = collections.Counter()
    for node, depth in _walk(parents, list(range(len(parents)))):
        while len(path) > depth:
            on_path[path.pop()] -= 1
        is_outermost[node] = on_path[rows[node]] == 0
        path.append(rows[node])
        on_path[rows[node]] += 1
    return is_outermost


def is_under(tree: CallTree, kind: str) -> NDArray[np.bool_]:
    marked = (tree.frames["kind"] == kind)[tree.nodes["frame"]].tolist()
    for node, parent in enumerate(tree.nodes["parent"].tolist()):
        marked[node] |= parent != ROOT and marked[parent]
    return np.array(marked, bool)


def _figures(tree: CallTree) -> Table:
    """Return the counts and times of each node, in the columns of a summary."""
    launches, gpu = tree.nodes["launches"], tree.nodes["gpu_ns"]
    wall = np.maximum(tree.nodes["wall_ns"], 0)
    is_inferred, is_compiling = is_under(tree, "inferred"), is_under(tree, "compiling")
    own = [launches, gpu, wall, gpu * is_inferred, gpu * is_compiling, wall * is_compiling]
    sums = inclusive(tree.nodes["parent"], np.stack([*own, gpu * is_under(tree, "backward")]))
    return from_columns(
        count=sums[0],
        total_ns=sums[1],
        self_ns=gpu,
        wall_ns=sums[2],
        self_wall_ns=wall,
        inferred_ns=sums[3],
        compile_ns=sums[4],
        compile_wall_ns=sums[5],
        backward_ns=sums[6],
    )


def _table(tree: CallTree, rows: list[_Row], figures: Table, **more: NDArray[np.generic]) -> Table:
    columns = {name: figures[name] for name in figures.dtype.names or ()}
    for name in () if tree.has_wall_time else ("wall_ns", "self_wall_ns", "compile_wall_ns"):
        columns[name] = np.full(len(rows), -1, np.int64)
    where = np.array([row[2:] for row in rows], _WHERE)
    return from_columns(
        name=np.array([row.name for row in rows], object),
        **columns,
        **{name: where[name] for name in _WHERE.names or ()},
        **more,
    )


def _longest_first(figures: Table) -> NDArray[np.intp]:
    return np.lexsort((-figures["wall_ns"], -figures["total_ns"]))


def _callers_first(tree: CallTree) -> list[int]:
    """Order the nodes in a way that breaks ties and does not depend on the order of batches."""
    frames = tree.frames[["function", "file", "line", "first_line"]].tolist()
    depths: list[int] = []
    for parent in tree.nodes["parent"].tolist():
        depths.append(0 if parent == ROOT else depths[parent] + 1)
    own = tree.nodes["frame"].tolist()
    return sorted(range(len(own)), key=lambda node: (depths[node], frames[own[node]]))


class Grouping(NamedTuple):
    """The rows of a table by function, line or file, and the nodes that count toward each."""

    rows: list[_Row]
    #: The row of each node, and whether the node's inclusive time counts toward that row.
    owners: list[int]
    is_outermost: NDArray[np.bool_]


def grouping(tree: CallTree, by: str) -> Grouping:
    row_of, skipped_kinds = BY[by]
    frames = [Frame(*frame) for frame in tree.frames.tolist()]
    named = [row_of(frame) for frame in frames]
    parents = tree.nodes["parent"].tolist()
    row_numbers: dict[Hashable, int] = {}
    rows: list[_Row] = []
    owners, frame_ids = [0] * len(parents), tree.nodes["frame"].tolist()
    for node in _callers_first(tree):
        parent, frame = parents[node], frame_ids[node]
        if parent != ROOT and frames[frame].kind in skipped_kinds:
            owners[node] = owners[parent]
            continue
        owners[node] = row_numbers.setdefault(named[frame].key, len(rows))
        rows += [named[frame]] * (owners[node] == len(rows))
    return Grouping(rows, owners, _is_outermost(parents, owners))


def summary(tree: CallTree, by: str) -> Table:
    (rows, owners, is_outermost), figures = grouping(tree, by), _figures(tree)
    sums = np.zeros(len(rows), figures.dtype)
    for name in figures.dtype.names or ():
        counted = figures[name] if name.startswith("self_") else figures[name] * is_outermost
        np.add.at(sums[name], np.array(owners, np.intp), counted)
    return _table(tree, rows, sums)[_longest_first(sums)]


def nodes(tree: CallTree) -> Table:
    """Return a row for each node, depth first. Among siblings the longest comes first."""
    figures = _figures(tree)
    ordered = np.array(_callers_first(tree), np.intp)
    walk = _walk(tree.nodes["parent"].tolist(), ordered[_longest_first(figures[ordered])].tolist())
    order, depths = np.array(list(walk), np.int64).reshape(-1, 2).T
    numbers = np.append(np.argsort(order), ROOT)
    named = [_line(Frame(*frame))._replace(name=frame[0]) for frame in tree.frames.tolist()]
    return _table(
        tree,
        [named[frame] for frame in tree.nodes["frame"][order].tolist()],
        figures[order],
        node=numbers[order],
        parent=numbers[tree.nodes["parent"][order]],
        depth=depths,
        **{name: tree.spread[name][order] for name in tree.spread.dtype.names or ()},
    )


def weights(rows: Table) -> NDArray[np.float64]:
    """Return each row's share of GPU time or of wall time, whichever is larger.

    A child never weighs more than its parent. A process may have dozens of threads that only wait,
    so library threads weigh nothing, and they and idle pool workers are left out of the total.
    """
    counts = rows["name"] != LIBRARY_THREADS.function
    gpu = rows["total_ns"] / max(rows["self_ns"].sum(), 1)
    outside = rows["wall_ns"][rows["name"] == NO_USER_FRAME.function].sum()
    wall = rows["wall_ns"] * counts / max(rows["self_wall_ns"][counts].sum() - outside, 1)
    return np.asarray(np.maximum(gpu, wall))


def heaviest(rows: Table, count: int | None) -> Table:
    """Keep the `count` heaviest rows in their order. A node is never kept without its parent."""
    return rows[np.sort(np.argsort(-weights(rows), kind="stable")[:count])]
