"""Decide which processes get a JSON file, and under which rank.

HolisticTraceAnalysis keeps one file of each rank, and cannot analyse one with no GPU work.
"""

import itertools
from collections.abc import Collection

import numpy as np

from pynvmlx._formats.writers.shared import flat
from pynvmlx._model import tables
from pynvmlx._model.arrays import groups
from pynvmlx._model.batches import Batches
from pynvmlx._model.tables import Tables


def _work_of(batches: Batches, process: int) -> int:
    windows = flat.windows_of(batches, process)
    return sum(len(batch.rows[table]) for batch in windows for table in tables.WORK)


def numbered(batches: Batches) -> tuple[dict[int, int], list[str]]:
    """Return a unique rank for each process that gets a file, and notes for the user."""
    processes = batches.metadata.rows["processes"]
    everyone = np.arange(len(processes))
    ranks: dict[int, int] = {}
    others: list[int] = []
    for rank, members in groups(processes["rank"]):
        own = everyone[members].tolist()
        if rank >= 0 and len(own) == 1:
            ranks[own[0]] = rank
            continue
        work = {process: _work_of(batches, process) for process in own}
        if rank >= 0:
            ranks[max(own, key=work.__getitem__)] = rank
        others += [process for process in own if work[process] and process not in ranks]
    if not ranks and not others:  # Then there are only ranges and calls to show.
        others = everyone.tolist()
    first = max(ranks.values(), default=-1) + 1
    ranks |= dict(zip(sorted(others), itertools.count(first)))
    notes = []
    if others:
        notes.append(
            "Each JSON file needs a rank, so the processes with none of their own "
            f"({len(others):,}) are numbered from {first}."
        )
    if idle := len(processes) - len(ranks):
        notes.append(
            f"The processes with no GPU work and no rank of their own ({idle:,}) have no file."
        )
    return ranks, notes


def guests(metadata: Tables, with_files: Collection[int]) -> dict[int, list[int]]:
    """A process with no file is attached to the file of its rank, or else to the first."""
    ranks, first = metadata.rows["processes"]["rank"].tolist(), next(iter(with_files))
    of_rank = {ranks[process]: process for process in with_files}
    found: dict[int, list[int]] = {process: [] for process in with_files}
    for process, rank in enumerate(ranks):
        if process not in found:
            found[of_rank.get(rank, first)].append(process)
    return found


def sampled(metadata: Tables, with_files: Collection[int]) -> dict[int, list[int]]:
    """List each file's GPUs: those of its host. The first also gets hosts that have no file."""
    hosts, gpu_hosts = (metadata.rows[table]["host"] for table in ("processes", "devices"))
    found = {each: np.flatnonzero(gpu_hosts == hosts[each]).tolist() for each in with_files}
    known = {hosts[process] for process in with_files}
    found[next(iter(with_files))] += [at for at, host in enumerate(gpu_hosts) if host not in known]
    return found
