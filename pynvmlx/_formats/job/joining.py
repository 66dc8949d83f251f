"""What several profiles of other tools have in common: a process, a GPU, or their kernels."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pynvmlx._formats.attachment import Restored
from pynvmlx._model.arrays import columns, groups
from pynvmlx._model.tables import DeviceRow, Tables

_CYCLES = (
    "Some files are of one process at different times. Each is a row of the processes, and they "
    "share their rank and their GPUs. The time between them is not counted."
)


def devices_of(tables: Tables) -> list[DeviceRow]:
    return [DeviceRow(*row) for row in tables.rows["devices"].tolist()]


class _Seen(NamedTuple):
    """The first file of a process."""

    path: Path
    part: Path
    rank: int
    start_ns: int
    end_ns: int
    gpus: list[DeviceRow]


def _fingerprints(tables: Tables) -> dict[int, bytes]:
    """Of the times of each process's kernels, in whichever order those that start together come."""
    processes, starts, ends = columns([tables.rows["kernels"]], "process start_ns end_ns")
    return {
        process: hashlib.blake2b(np.append(starts[own], ends[own].sum()).data).digest()
        for process, own in groups(processes)
    }


class Joiner:
    """Give it each profile before that is written to its part.

    `counted` is the rank by the file's place among its likes. It holds where none is stated.
    """

    def __init__(self) -> None:
        #: By a part and its row of `devices`. GPUs with one key are the same, even with no UUID.
        self.gpu_keys: dict[tuple[Path, int], Hashable] = {}
        self.gpus: dict[Hashable, DeviceRow] = {}
        self._processes: dict[tuple[str, int, int], _Seen] = {}
        self._originals: dict[bytes, list[tuple[Path, int]]] = defaultdict(list)
        #: By the id of an exported folder, the losses that its earlier files have told.
        self._losses: dict[str, Counter[str]] = defaultdict(Counter)

    def original_of(self, path: Path, tables: Tables, counted: int) -> Path | None:
        """An earlier file, if such files have all the kernels of this one, as of an export."""
        ranks = [
            counted if rank < 0 else rank for rank in tables.rows["processes"]["rank"].tolist()
        ]
        own = [(self._originals[key], ranks[at]) for at, key in _fingerprints(tables).items()]
        found = [
            next((earlier for earlier, its in alike if its == rank or -1 in (its, rank)), None)
            for alike, rank in own
        ]
        if found and all(found):
            return found[0]
        for alike, rank in own:
            alike.append((path, rank))
        return None

    def add_profile(self, path: Path, part: Path, tables: Tables, counted: int) -> None:
        gpus = devices_of(tables)
        if isinstance(tables, Restored) and tables.folder_id:
            owner: Hashable = tables.folder_id
            counted_losses = self._losses[tables.folder_id]
            for kind, count in tables.job_losses.items():
                tables.losses[kind] -= min(count, counted_losses[kind])
            counted_losses |= Counter(tables.job_losses)
        else:
            owner = self._add_processes(path, part, tables, counted)
        for place, gpu in enumerate(gpus):
            key = self.gpu_keys[part, place] = (gpu.host, gpu.uuid) if gpu.uuid else (owner, place)
            self.gpus[key] = gpu

    def _add_processes(self, path: Path, part: Path, tables: Tables, counted: int) -> Path:
        """Returns the first part that has the same GPUs."""
        processes, gpus, owner = tables.rows["processes"], devices_of(tables), part
        rows = processes[["host", "pid", "rank", "start_ns", "end_ns"]].tolist()
        for number, (host, pid, stated, start_ns, end_ns) in enumerate(rows):
            own = _Seen(path, part, counted if stated < 0 else stated, start_ns, end_ns, gpus)
            first = own if pid < 0 else self._processes.setdefault((host, pid, stated), own)
            processes["rank"][number] = own.rank
            if first.part == part:
                continue
            # torch.profiler writes a file for each cycle of its schedule.
            if start_ns > first.end_ns or end_ns < first.start_ns:
                processes["rank"][number] = first.rank
                owner = first.part if gpus == first.gpus else owner
                tables.notes.append(_CYCLES)
            elif own.rank == first.rank:  # Else they are on two hosts that are not named.
                tables.notes.append(
                    f"{first.path} and {path} seem to have one process at one time. If one is made "
                    "from the other, its work counts twice."
                )
        return owner
