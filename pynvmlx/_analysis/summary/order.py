"""The order in which a job's batches are read, as a whole or in parts for several cores."""

import itertools
from collections.abc import Iterator

import numpy as np

from pynvmlx._model.arrays import NEVER, groups
from pynvmlx._model.batches import Batches, Window
from pynvmlx._model.tables import Table

#: The `process`, `window` and `next_ns` of a batch.
Position = tuple[int, Window, int]
#: Starting workers takes longer than reading fewer batches usually does.
_MIN_BATCHES_TO_SPLIT = 4


def _by_host(processes: Table) -> list[list[int]]:
    hosts, starts = processes["host"].tolist(), processes["start_ns"].tolist()
    order = sorted(range(len(processes)), key=lambda process: (hosts[process], starts[process]))
    return [list(group) for _, group in itertools.groupby(order, hosts.__getitem__)]


def _in_order(processes: Table, members: list[int], cuts: list[int]) -> Iterator[Position]:
    following = [*processes["start_ns"][members[1:]].tolist(), NEVER]
    for first, end in itertools.pairwise([-NEVER, *cuts, NEVER]):
        for process, next_ns in zip(members, following, strict=True):
            yield process, (first, end), min(max(next_ns, first), end)


def batch_order(batches: Batches) -> Iterator[Position]:
    """Order the batches by host, then by time window, and then by the start of their process."""
    processes = batches.metadata.rows["processes"]
    for members in _by_host(processes):
        yield from _in_order(processes, members, batches.cuts(members))


def parts_of(batches: Batches, count: int) -> list[list[Position]]:
    """Split `batch_order` evenly, or return nothing if that is not worth it.

    Hosts stay whole if there are enough of them, since their processes may share a GPU.
    """
    processes = batches.metadata.rows["processes"]
    if min(count, len(processes)) < 2:
        return []
    hosts = _by_host(processes)
    parts: list[list[Position]] = [[] for _ in range(count)]
    done = 0
    for members in hosts:
        cuts, is_whole = batches.cuts(members), len(hosts) >= count
        places = (done + np.arange(len(members)) * (not is_whole)) * count // len(processes)
        for place, own in groups(places):
            parts[place] += _in_order(processes, np.array(members)[own].tolist(), cuts)
        done += len(members)
    parts = [part for part in parts if part]
    return parts if len(parts) > 1 and sum(map(len, parts)) >= _MIN_BATCHES_TO_SPLIT else []
