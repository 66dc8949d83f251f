"""A job's rows as the events of the page's timeline."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.categories import category_of
from pynvmlx._analysis.summary.operators import operators_of
from pynvmlx._analysis.work import Work
from pynvmlx._model.arrays import Integers, groups
from pynvmlx._model.tables import LABELS, WORK, Table, Tables
from pynvmlx._report.clocks import HostClocks
from pynvmlx._report.html.kinds import (
    CATEGORIES,
    DETAILS,
    ESSENTIAL,
    NODES,
    Chains,
    Numbering,
    failures,
    families,
)
from pynvmlx._report.html.stack_runs import StackRuns
from pynvmlx._report.html.tracks import (
    Events,
    Track,
    Tracks,
    end_to_end,
    three_digits,
    unfinished_times,
)

Columns = Mapping[str, NDArray[Any] | int]

#: These are appended to the recording's names. Copies are named as in the report.
_OWN_NAMES = ("unknown", *LABELS["direction"], "memset", "allocate", "free")
_CODE = {category: code for code, category in enumerate(CATEGORIES)}


def _waits(start_ns: Integers, launch_ns: Integers) -> Integers:
    """Encode the time from launch to start, for `Events.queued`."""
    waits = three_digits(np.clip(start_ns - launch_ns, 0, 2**53))
    return np.where((start_ns < 0) | (launch_ns < 0), -1, waits)


class Timeline:
    """Feed it each batch once, with each process's batches in order of time."""

    def __init__(self, metadata: Tables, clocks: HostClocks, max_events: int) -> None:
        self._metadata, self._clocks = metadata, clocks
        self._tracks = Tracks(clocks.span_ns, max_events)
        self._kinds, self._chains = Numbering(ESSENTIAL + DETAILS), Chains()
        self._runs = {column: StackRuns(metadata.rows["stacks"]) for column in NODES}
        #: The count and the time of each kind, which stay exact in a downsampled timeline.
        self._sums = np.zeros((2, 0), np.int64)

    def add(
        self, process: int, batch: Tables, work: Work, trees: list[tuple[Integers, Integers]]
    ) -> None:
        """For each call tree, `trees` has the nodes of the batch's work and stack samples."""
        nodes = dict(zip(NODES, trees, strict=False))
        rows, own = batch.rows, len(self._metadata.names)
        add = functools.partial(self._add_to_tracks, process)
        streams = np.concatenate([rows[name]["stream"] for name in WORK])
        of_work = {column: own_nodes for column, (own_nodes, _) in nodes.items()}
        add("stream", self._work(batch, work, of_work), streams, work.device)

        hung = rows["unfinished"]
        add("unfinished", self._unfinished(hung, batch.end_ns), hung["stream"], hung["device"])

        changes, times = rows["allocations"], rows["allocations"]["time_ns"]
        is_free = changes["freed"] > 0
        about = {
            "category": _CODE["allocation"] + is_free,
            "name_id": own + _OWN_NAMES.index("allocate") + is_free,
        }
        events = self._events(changes, times, times, about)
        add("allocations", events, np.full(len(changes), 2**31), changes["device"])

        is_unended = rows["ranges"]["end_ns"] < 0
        on_threads: list[tuple[str, str, Columns]] = [
            ("ranges", "ranges", {"category": _CODE["range"] + is_unended}),
            ("runtime", "api", {"category": _CODE["api"]}),
        ]
        for role, name, columns in on_threads:
            table = rows[name]
            ends = np.where(table["end_ns"] < 0, batch.end_ns, table["end_ns"])
            add(role, self._events(table, table["start_ns"], ends, columns), table["thread"])
        for column, (_, of_samples) in nodes.items():
            ended = self._runs[column].add(process, rows["stack_samples"], of_samples)
            self._add_stacks(column, process, *ended)

    def _add_to_tracks(
        self, process: int, role: str, events: Events, numbers: NDArray[Any], devices: Any = -1
    ) -> None:
        origin = self._clocks.origin_on(self._metadata.rows["processes"]["host"][process])
        events = events._replace(start=events.start - origin, end=events.end - origin)
        for device, here in groups(np.broadcast_to(devices, len(numbers))):
            on_device = events.take(here)
            for number, members in groups(numbers[here]):
                self._tracks.add(Track(process, device, number, role), on_device.take(members))

    def _add_stacks(self, column: str, process: int, runs: Table, nodes: Integers) -> None:
        """The two trees join different samples. The other's are summed, but never shown."""
        role, about = "python", {"category": _CODE["sample"]}
        if column != "node":
            role, about = "hidden", {"category": _CODE["other_sample"], "stack_id": -1}
        events = self._events(runs, runs["start_ns"], runs["end_ns"], {**about, column: nodes})
        self._add_to_tracks(process, role, events, runs["thread"])

    def _unfinished(self, rows: Table, end_ns: int) -> Events:
        times, drawn_at = unfinished_times(rows, max(end_ns, self._metadata.start_ns))
        about: Columns = {"category": _CODE["unfinished"], "drawn_at": drawn_at}
        events = self._events(rows, times, times, about)
        return events._replace(queued=_waits(rows["start_ns"], rows["launch_ns"]))

    def _work(self, batch: Tables, work: Work, nodes: dict[str, Integers]) -> Events:
        own, chains = len(self._metadata.names), self._chains.of_work(batch, work)
        directions = batch.rows["memcpys"]["direction"]
        is_known = (directions > 0) & (directions <= len(LABELS["direction"]))
        about: list[Columns] = [
            {"category": _CODE["kernel"] + work.communicates},
            {"category": _CODE["copy"], "name_id": own + np.where(is_known, directions, 0)},
            {"category": _CODE["memset"], "name_id": own + _OWN_NAMES.index("memset")},
        ]
        parts, done, links = [], 0, {**nodes, "chain": chains}
        for name, columns in zip(WORK, about, strict=True):
            here = slice(done, done := done + len(batch.rows[name]))
            columns = {**columns, **{column: values[here] for column, values in links.items()}}
            times = work.start_ns[here], work.end_ns[here]
            parts.append(self._events(batch.rows[name], *times, columns))
        events = end_to_end(parts)
        return events._replace(queued=_waits(work.start_ns, work.launch_ns))

    def _events(self, rows: Table, starts: Integers, ends: Integers, about: Columns) -> Events:
        wanted = ESSENTIAL if self._tracks.step_ns else ESSENTIAL + DETAILS
        given = {name: rows[name] for name in wanted if name in (rows.dtype.names or ())}
        kinds = self._kinds.of(len(rows), {**given, **about})
        lengths = np.maximum(ends - starts, 0)
        self._sums = np.pad(self._sums, [(0, 0), (0, len(self._kinds) - self._sums.shape[1])])
        self._sums[0] += np.bincount(kinds, minlength=len(self._kinds))
        np.add.at(self._sums[1], kinds, lengths)
        ones = np.ones(len(rows), np.int64)
        return Events(starts, starts + lengths, kinds, -ones, ones, lengths)

    def finish(self, node_rows: list[Integers]) -> dict[str, Any]:
        """For each call tree, `node_rows` has the row of each node, and then -1."""
        for column, runs in self._runs.items():
            for held in runs.finish():
                self._add_stacks(column, *held)
        tracks, events = self._tracks.finish()
        kinds, chains = self._kinds.columns(), self._chains.columns()
        for column, rows in zip(NODES, node_rows, strict=False):
            kinds[column] = rows[kinds[column]]
        everyone = np.array([*self._metadata.names, *_OWN_NAMES, ""], object)
        kinds["failed"] = failures(everyone[kinds["name_id"]], kinds["status"])
        is_range = np.isin(kinds["category"], [_CODE["range"], _CODE["unended"]])
        range_names = everyone[np.union1d(kinds["name_id"][is_range], chains["name_id"])]
        is_kernel = np.isin(kinds["category"], [_CODE["kernel"], _CODE["communication"]])
        kernel_names = everyone[np.unique(kinds["name_id"][is_kernel])]
        used = np.unique(np.concatenate([kinds["name_id"], chains["name_id"]]))
        for table in kinds, chains:
            table["name_id"] = np.searchsorted(used, table["name_id"])
        kinds["count"], kinds["total_ns"] = self._sums

        # Store each value as its difference from what the page can predict, which compresses well.
        lengths = events.end - events.start
        usual = np.zeros(len(self._kinds), np.int64)
        usual[events.kind] = lengths
        stored = {
            "gap": events.start - np.append(0, events.end[:-1]),
            "excess": lengths - usual[events.kind],
            "kind": events.kind,
            "queued": np.diff(events.queued, prepend=0),
        }
        if self._tracks.step_ns:
            stored |= {"joined": events.joined, "idle": lengths - events.busy}
        return {
            "categories": CATEGORIES,
            "memory_kinds": LABELS["memory_kind"],
            "names": everyone[used],
            **families(range_names),
            "operators": list(operators_of(range_names).items()),
            "kernel_categories": [(name, category_of(name)) for name in kernel_names],
            "kinds": kinds | {"usual_ns": usual},
            "chains": chains,
            "tracks": [track._asdict() | {"lanes": sizes} for track, sizes in tracks],
            "events": stored,
            "span_ns": self._clocks.span_ns,
            "step_ns": self._tracks.step_ns,
        }
