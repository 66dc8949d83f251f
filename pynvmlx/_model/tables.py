"""The dtypes of the tables, and a trace's tables as plain data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model import schema
from pynvmlx._model.losses import KINDS

Table = NDArray[np.void]
Names = NDArray[np.object_]


def sample_dtype(metrics: Sequence[str]) -> np.dtype[np.void]:
    return np.dtype([*schema.SAMPLE_KEYS, *((name, "f8") for name in metrics)])


DTYPES = {name: np.dtype(list(table.columns)) for name, table in schema.RECORDED.items()}
DTYPES |= {name: np.dtype(list(columns)) for name, columns in schema.DESCRIPTIVE.items()}
DTYPES["samples"] = sample_dtype(())

#: The tables of GPU work, which share their first columns.
WORK = ("kernels", "memcpys", "memsets")
#: The columns that index `devices`.
DEVICE_COLUMNS = ("device", "src_device", "dst_device")

_MEMORY_KINDS = "pageable pinned device array managed device_static managed_static pooled"
_DIRECTIONS = (
    "host_to_device device_to_host host_to_array array_to_host array_to_array array_to_device "
    "device_to_array device_to_device host_to_host peer_to_peer"
)

#: The words for the columns that hold an enumeration. Like CUPTI's, they count from 1.
LABELS = {
    "direction": _DIRECTIONS.split(),
    "moment": ["peak", "latest", "out_of_memory"],
    **{column: _MEMORY_KINDS.split() for column in ("src_kind", "dst_kind", "memory_kind")},
}


def empty(name: str) -> Table:
    return np.empty(0, DTYPES[name])


def from_memory(memory: Any, dtype: np.dtype[np.void]) -> Table:
    """A table over memory that the core has handed over; nothing is copied."""
    return np.frombuffer(memory, dtype)


def name_array(names: Sequence[str]) -> Names:
    return np.array(names, dtype=object)


def from_columns(**columns: NDArray[Any]) -> Table:
    dtype = [(name, values.dtype) for name, values in columns.items()]
    table = np.empty(len(next(iter(columns.values()))), dtype)
    for name, values in columns.items():
        table[name] = values
    return table


class DeviceRow(NamedTuple):
    """A row of `devices`, whose defaults mean "unknown"."""

    host: str = ""
    uuid: str = ""
    name: str = "unknown GPU"
    nvml_index: int = -1
    sm_count: int = -1
    compute_major: int = -1
    compute_minor: int = -1


def device_table(rows: Iterable[DeviceRow]) -> Table:
    return np.array(list(rows), DTYPES["devices"])


@dataclass
class Job:
    """What `pynvmlx record` knew of the command that it ran."""

    command: str | None = None
    #: The exit status of the rank that failed, as subprocess gives it: -9 is SIGKILL.
    #: None if `record` itself did not live to see it.
    status: int | None = None
    wall_ns: int = -1
    #: Whether a flag such as `--delay` or `--standby` left a part of the job out.
    is_partial: bool = False
    #: The rank that exited with `status`, if other ranks exited differently.
    failed_rank: int = -1
    #: The flags of `record` that change what is measured or its cost. None if they are not known.
    flags: list[str] | None = None
    #: True only if it has just been seen to run.
    is_running: bool = False
    #: Whether SIGINT, SIGTERM or SIGHUP asked it to end.
    was_interrupted: bool = False


@dataclass
class Tables:
    """Everything that is known about one time window."""

    start_ns: int = 0
    end_ns: int = 0
    rows: dict[str, Table] = field(default_factory=lambda: {name: empty(name) for name in DTYPES})
    names: Names = field(default_factory=lambda: name_array([]))
    losses: dict[str, int] = field(default_factory=lambda: dict.fromkeys(KINDS, 0))
    #: Ranges that launched some of this work, but ended in an earlier window or have not ended.
    other_ranges: Table = field(default_factory=lambda: empty("ranges"))
    job: Job | None = None
    #: Whole sentences on what is missing and why, beyond the counts in `losses`.
    notes: list[str] = field(default_factory=list)
    #: The window that was selected on loading. Rows that overlap it are kept whole.
    window: tuple[int, int] = (-(2**62), 2**62)
    #: How many ranks the job had, whether or not they are all here. -1 if it is not known.
    world_size: int = -1

    @property
    def host_frames(self) -> Table:
        """The frames of launch stacks and stack samples, without the source lines of kernels."""
        return np.compress(self.rows["frames"]["kind"] != "cuda", self.rows["frames"])

    @property
    def has_stacks(self) -> bool:
        """Whether launches may have them. By default, only allocations have native stacks."""
        kinds, flags = self.host_frames["kind"], self.job.flags if self.job else None
        if flags is not None and "--native-stacks" not in flags:
            kinds = kinds[kinds != "native"]
        return len(self.rows["stacks"]) > 0 and len(kinds) > 0
