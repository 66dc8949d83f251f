"""Find the processes, GPUs and duplicate kernels that several profiles have in common."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pynvmlx._formats.attachment import Restored
from pynvmlx._model.arrays import columns, groups
from pynvmlx._model.tables import DeviceRow, Tables

_CYCLES = (
    "Some files cover the same process at different times. Each counts as a process, and they "
    "share their rank and their GPUs. The time between them is not counted."
)


def devices_of(tables: Tables) -> list[DeviceRow]:
    return [DeviceRow(*row) for row in tables.rows["devices"].tolist()]


class _FirstFile(NamedTuple):
    """The first file in which a process was seen."""

    path: Path
    part: Path
    rank: int
    start_ns: int
    end_ns: int
    gpus: list[DeviceRow]


def _fingerprints(tables: Tables) -> dict[int, bytes]:
    """Hash each process's kernel times. The order of kernels that start together is ignored."""
    processes, starts, ends = columns([tables.rows["kernels"]], "process start_ns end_ns")
    return {
        process: hashlib.blake2b(np.append(starts[own], ends[own].sum()).data).digest()
        for process, own in groups(processes)
    }


class Joiner:
    """Matches processes and GPUs across profiles. Add each one before its part is written.

    A part is a profile's temporary .pnx. `default_rank` comes from the file's name, and applies to
    processes that state no rank.
    """

    def __init__(self, ranks: Collection[int] | None) -> None:
        self._ranks = ranks
        #: Maps (part, row of `devices`) to a key. Equal keys mean the same GPU, even with no UUID.
        self.gpu_keys: dict[tuple[Path, int], Hashable] = {}
        self.gpus: dict[Hashable, DeviceRow] = {}
        self._processes: dict[tuple[str, int, int], _FirstFile] = {}
        self._originals: dict[bytes, list[tuple[Path, int]]] = defaultdict(list)
        #: For each exported folder's id, the losses that its earlier chosen files reported.
        self._losses: dict[str, Counter[str]] = defaultdict(Counter)

    def original_of(self, path: Path, tables: Tables, default_rank: int) -> Path | None:
        """If earlier files hold all of this file's kernels, as with an export, return one."""
        ranks = tables.rows["processes"]["rank"]
        ranks = np.where(ranks < 0, default_rank, ranks)
        own = [(self._originals[key], int(ranks[at])) for at, key in _fingerprints(tables).items()]
        found = [
            [earlier for earlier, its_rank in alike if its_rank == rank or -1 in (its_rank, rank)]
            for alike, rank in own
        ]
        if found and all(found):
            return found[0][0]
        for alike, rank in own:
            alike.append((path, rank))
        return None

    def add_profile(self, path: Path, part: Path, tables: Tables, default_rank: int) -> None:
        gpus = devices_of(tables)
        if isinstance(tables, Restored) and tables.folder_id:
            owner: Hashable = tables.folder_id
            counted_losses = self._losses[tables.folder_id]
            for kind, count in tables.job_losses.items():
                tables.losses[kind] -= min(count, counted_losses[kind])
            ranks = tables.rows["processes"]["rank"].tolist()
            if self._ranks is None or any(rank in self._ranks for rank in ranks):
                counted_losses |= Counter(tables.job_losses)
        else:
            owner = self._add_processes(path, part, tables, default_rank)
        for index, gpu in enumerate(gpus):
            key = self.gpu_keys[part, index] = (gpu.host, gpu.uuid) if gpu.uuid else (owner, index)
            self.gpus[key] = gpu

    def _add_processes(self, path: Path, part: Path, tables: Tables, default_rank: int) -> Path:
        """Return the first part that has the same GPUs."""
        processes, gpus, owner = tables.rows["processes"], devices_of(tables), part
        rows = processes[["host", "pid", "rank", "start_ns", "end_ns"]].tolist()
        for number, (host, pid, stated, start_ns, end_ns) in enumerate(rows):
            rank = default_rank if stated < 0 else stated
            own = _FirstFile(path, part, rank, start_ns, end_ns, gpus)
            first = own if pid < 0 else self._processes.setdefault((host, pid, stated), own)
            processes["rank"][number] = own.rank
            if first.part == part:
                continue
            # torch.profiler writes a file for each cycle of its schedule.
            if start_ns > first.end_ns or end_ns < first.start_ns:
                processes["rank"][number] = first.rank
                owner = first.part if gpus == first.gpus else owner
                tables.notes.append(_CYCLES)
            elif own.rank == first.rank:  # Otherwise they are on two unnamed hosts.
                tables.notes.append(
                    f"{first.path} and {path} seem to cover the same process and time. If one was "
                    "made from the other, its work counts twice."
                )
        return owner
