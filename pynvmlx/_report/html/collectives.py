"""The call of each communication kernel, and its match on the other ranks."""

from typing import Any

import numpy as np

from pynvmlx._analysis.collectives.launches import KEY, LAUNCH
from pynvmlx._analysis.collectives.matching import Collectives
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._model.arrays import NEVER, Integers, positions, run_starts
from pynvmlx._model.tables import Table, empty
from pynvmlx._report.clocks import HostClocks
from pynvmlx._report.html.tracks import unfinished_times

#: Each process keeps its share of these, the latest ones. docs/page.md states it.
MAX_CALLS = 500_000
_SHOWN = "total_ns", "kind", "calls", "sequence", "bytes", "comm_size"


def _are_unique(times: Integers) -> np.ndarray:
    """The page finds a kernel's call by its time, so kernels that share one get no call."""
    _, which, counts = np.unique(times, return_inverse=True, return_counts=True)
    return np.asarray(counts[which] == 1)


def _key_numbers(*tables: Table) -> list[Integers]:
    """Give the same number to the rows of these tables that have the same key."""
    keys = [np.concatenate([table[name] for table in tables]) for name in KEY]
    order = np.lexsort(keys[::-1])
    is_first = np.zeros(len(order), bool)
    is_first[run_starts(*(key[order] for key in keys))] = True
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_first) - 1
    return np.split(numbers, np.cumsum([len(table) for table in tables[:-1]]))


class CollectiveCalls(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._found = scan.accumulator(Collectives)
        self._share = max(MAX_CALLS // max(len(self.metadata.rows["processes"]), 1), 1)
        self._unfinished: dict[int, Table] = {}
        self._calls: dict[int, Table] = {}
        #: For each process, the start of the latest call that was left out.
        self._cut_ns: dict[int, int] = {}

    def add(self, batch: Batch) -> None:
        process, rows = batch.process, batch.tables.rows
        earlier = self._unfinished.get(process, empty("unfinished"))
        self._unfinished[process] = np.concatenate([earlier, rows["unfinished"]])
        if process not in self._calls and not len(rows["collectives"]):
            return
        launches = self._found.finished
        # A kernel with no call has no size of a communicator, and no bytes.
        launches = launches[(launches["comm_size"] >= 0) | (launches["bytes"] >= 0)]
        calls = np.concatenate([self._calls.get(process, np.empty(0, LAUNCH)), launches])
        calls = calls[np.argsort(calls["start_ns"], kind="stable")]
        if len(calls) > self._share:
            self._cut_ns[process] = int(calls["start_ns"][-self._share - 1])
        kept = [calls[-self._share :]]
        if batch.window[1] == NEVER:
            kept.append(self._without_end(process, batch.tables.end_ns))
        self._calls[process] = np.concatenate(kept)

    def _without_end(self, process: int, end_ns: int) -> Table:
        pending, kernels = self._found.pending, self._unfinished.pop(process)
        times, _ = unfinished_times(kernels, end_ns)
        at = positions(pending["range_id"], kernels["range_id"])
        has_call = (at >= 0) & _are_unique(times)
        calls: Table = pending[at[has_call]]
        calls["start_ns"] = times[has_call]
        return calls[np.argsort(calls["start_ns"], kind="stable")[: self._share]]

    def columns(self, clocks: HostClocks) -> dict[str, Any]:
        hosts, found = self.metadata.rows["processes"]["host"], self._found
        origins = np.array([clocks.origin_on(host) for host in hosts], np.int64)
        parts = {p: own[_are_unique(own["start_ns"])] for p, own in sorted(self._calls.items())}
        calls = np.concatenate([np.empty(0, LAUNCH), *parts.values()])
        process = np.repeat(np.array(list(parts), np.int64), [len(own) for own in parts.values()])

        of_calls, of_matches = _key_numbers(calls, found.matches)
        keys, match = np.unique(of_calls, return_inverse=True)
        at = positions(keys, of_matches)
        is_matched = np.isin(keys, of_matches)
        has_last = (at >= 0) & ~found.are_buffered(found.matches)
        whole, at = found.matches[has_last], at[has_last]
        last = {name: np.full(len(keys), -1) for name in ("process", "start_ns", "total_ns")}
        for name, column in last.items():
            column[at] = whole[name]
        last["start_ns"][at] -= origins[whole["process"]]
        # A replay's number is trusted only where the matching has accepted it.
        has_peers = (calls["sequence"] >= 0) & ((calls["replay"] == 0) | is_matched[match])
        has_peers &= np.isin(calls["communicator"], list(filter(found.is_matchable, found.members)))
        return {
            "kinds": list(found.kinds.numbers),
            "calls": {name: calls[name] for name in _SHOWN}
            | {
                "process": process,
                "start_ns": calls["start_ns"] - origins[process],
                "match": np.where(has_peers, match, -1),
            },
            "matches": last,
            "cut": [(number, ns - origins[number]) for number, ns in self._cut_ns.items()],
        }
