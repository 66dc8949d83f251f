"""Perfetto's flows: the arrows from a CUDA call to the GPU work that it launched."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pynvmlx._model.arrays import Integers, positions
from pynvmlx._model.tables import Table


class Flows(NamedTuple):
    """Each slice has a run of consecutive flow ids.

    An arrow joins two slices that share an id, and leaves the one that starts first.
    """

    first_ids: Integers
    counts: Integers


def _launching_calls(api: Table, correlations: Integers) -> Integers:
    """Return the outermost call with each correlation id (the one the program made), or -1."""
    order = np.lexsort((-api["end_ns"], api["start_ns"], api["correlation"]))
    found = positions(api["correlation"][order], correlations)
    return np.where((found >= 0) & (correlations >= 0), order[found], -1)


def link(api: Table, work: Sequence[Table], first_id: int) -> list[Flows]:
    """Return the flows of `api`, which must not be empty, and then those of each table of work.

    Slices that share an id form a chain, so each node of a CUDA graph gets its own id.
    """
    calls = _launching_calls(api, np.concatenate([rows["correlation"] for rows in work]))
    linked = np.flatnonzero(calls >= 0)
    ids = np.zeros(len(calls), np.int64)
    ids[linked[np.argsort(calls[linked], kind="stable")]] = first_id + np.arange(len(linked))
    counts = np.bincount(calls[linked], minlength=len(api))
    cuts = np.cumsum([len(rows) for rows in work[:-1]])
    of_work = map(Flows, np.split(ids, cuts), np.split((calls >= 0).astype(np.int64), cuts))
    return [Flows(first_id + np.cumsum(counts) - counts, counts), *of_work]
