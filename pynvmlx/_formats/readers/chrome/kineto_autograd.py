"""Join the nodes of a backward pass to their forward operators.

Each thread numbers the nodes that it makes, and an operator's "Sequence number" is the one that its
thread would give next. A node has its number and the "Fwd thread id" of that thread. That id is
PyTorch's own, which no forward event states, so the "fwdbwd" flows have to tell whose it is.
"""

import collections

import numpy as np

from pynvmlx._formats.readers.shared.arrays import renumbered, unknown
from pynvmlx._formats.readers.shared.backward import NODE
from pynvmlx._formats.readers.shared.nesting import Nesting, outer_first
from pynvmlx._model.arrays import Integers, columns, positions
from pynvmlx._model.tables import Table

#: Operators are nodes, or forward operators with a `frame` of -1.
COLUMNS = {
    "operators": "process thread frame sequence torch_thread is_custom",
    "flows": "process thread id is_start",
}

#: Pairs of PyTorch's id of a thread and the system's id, as two columns.
_Votes = tuple[Integers, Integers]


def _latest(listed: list[Integers], wanted: list[Integers]) -> Integers:
    """Both are columns of keys, and then of times.

    For each wanted row, return the last listed row that has its keys and is not later, or -1.
    """
    count = len(listed[0])
    *keys, times = map(np.concatenate, zip(listed, wanted, strict=True))
    order = np.lexsort((times, *keys))
    last = np.maximum.accumulate(np.where(order < count, np.arange(len(order)), 0))
    found = np.empty_like(order)
    found[order] = order[last]
    is_match = np.logical_and.reduce([found < count, *(key[found] == key for key in keys)])
    return np.where(is_match, found, -1)[count:]


def _flow_votes(nodes: Table, nesting: Nesting, flows: Table) -> _Votes:
    starts, ends = flows[flows["is_start"] == 1], flows[flows["is_start"] == 0]
    start = _latest(*([each["id"], each["start_ns"]] for each in (starts, ends)))
    node = nesting.around(ends["thread"], ends["start_ns"])
    is_whole = (start >= 0) & (node >= 0)
    return nodes["torch_thread"][node[is_whole]], starts["thread"][start[is_whole]]


def _number_votes(nodes: Table, forward: Table) -> _Votes:
    """Older releases write no flows. Use the numbers that only one thread has."""
    pairs = np.unique(forward[["sequence", "thread"]])
    numbers, firsts, counts = np.unique(pairs["sequence"], return_index=True, return_counts=True)
    found = positions(numbers[counts == 1], nodes["sequence"])
    threads = pairs["thread"][firsts[counts == 1]]
    return nodes["torch_thread"][found >= 0], threads[found[found >= 0]]


def _forward_threads(nodes: Table, votes: _Votes) -> Integers:
    counts = collections.Counter(zip(*(column.data for column in votes), strict=True))
    thread_of: dict[int, int] = {}
    taken: set[int] = set()
    for (torch_id, thread), _ in counts.most_common():
        if torch_id > 0 and torch_id not in thread_of and thread not in taken:
            thread_of[torch_id] = thread
            taken.add(thread)
    return renumbered(nodes["torch_thread"], lambda key: thread_of.get(key, -1)).astype(np.int64)


def nodes_of(operators: Table, flows: Table, with_calls: list[int]) -> Table:
    """Return one process's `NODE` rows. The threads in `with_calls` have Python calls."""
    operators = operators[outer_first(operators["start_ns"], operators["end_ns"])]
    is_node = operators["frame"] >= 0
    nodes, forward = operators[is_node], operators[~is_node]
    rows = unknown(NODE, len(operators))
    for column in "start_ns", "end_ns", "thread", "frame":
        rows[column] = operators[column]
    nesting = Nesting(*columns([nodes], "thread start_ns end_ns"))
    votes = _flow_votes(nodes, nesting, flows) if len(flows) else _number_votes(nodes, forward)
    # Several operators have a node's number. The last of them made the node.
    makers = _latest(
        [forward["thread"], forward["sequence"], forward["start_ns"]],
        [_forward_threads(nodes, votes), nodes["sequence"], nodes["start_ns"]],
    )
    # A custom function in C++ has no event unless it is an operator. Then an earlier one is last.
    makers[nodes["is_custom"] > np.append(forward["is_custom"], 0)[makers]] = -1
    for column, own in ("forward_thread", "thread"), ("forward_ns", "start_ns"):
        rows[column][is_node] = np.append(forward[own], -1)[makers]
    # PyTorch misses the Python calls of an autograd thread that starts during the profile. There,
    # only forward operators show a recomputation.
    is_in_node = nesting.around(operators["thread"], operators["start_ns"]) >= 0
    return rows[is_node | (is_in_node & ~np.isin(operators["thread"], with_calls))]
