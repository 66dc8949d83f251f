"""The arrows from a call to the work that it launched."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import Table


class Flows(NamedTuple):
    """The consecutive ids of each slice.

    An arrow joins two slices that share an id. Perfetto has it leave the one that starts first.
    """

    first_ids: Integers
    counts: Integers


def _launching_calls(api: Table, correlations: Integers) -> Integers:
    """The row of the outermost call of each correlation, as the program made that one; or -1."""
    order = np.lexsort((-api["end_ns"], api["start_ns"], api["correlation"]))
    known = api["correlation"][order]
    places = np.minimum(np.searchsorted(known, correlations), len(known) - 1)
    return np.where((known[places] == correlations) & (correlations >= 0), order[places], -1)


def link(api: Table, work: Sequence[Table], first_id: int) -> list[Flows]:
    """The flows of the calls, of which there are some, and then of each table of work.

    An id that several slices share makes a chain, so each node of a graph gets one of its own.
    """
    calls = _launching_calls(api, np.concatenate([rows["correlation"] for rows in work]))
    linked = np.flatnonzero(calls >= 0)
    ids = np.zeros(len(calls), np.int64)
    ids[linked[np.argsort(calls[linked], kind="stable")]] = first_id + np.arange(len(linked))
    counts = np.bincount(calls[linked], minlength=len(api))
    cuts = np.cumsum([len(rows) for rows in work[:-1]])
    of_work = map(Flows, np.split(ids, cuts), np.split((calls >= 0).astype(np.int64), cuts))
    return [Flows(first_id + np.cumsum(counts) - counts, counts), *of_work]
