"""Every table, declared once.

From this file come the NumPy dtypes and, at build time, the core's row structs with their storage
and sorting. So it imports nothing of the package. A type is NumPy's code for it, and a missing
integer is -1.
"""

from typing import NamedTuple

Columns = tuple[tuple[str, str], ...]


class Recorded(NamedTuple):
    """A table that the core fills. Each row belongs to a process."""

    columns: Columns
    #: "start_ns" for rows that last until their `end_ns`, or "time_ns" for instants.
    time_column: str
    #: The order of one process's rows.
    sort_key: tuple[str, ...]


def _columns(code: str, names: str) -> Columns:
    return tuple((name, code) for name in names.split())


_WORK = (
    *_columns("i8", "start_ns end_ns launch_ns correlation range_id"),
    *_columns("i4", "process thread device stream graph stack_id"),
)
_KERNEL = (
    *_WORK,
    *_columns("i4", "name_id grid_x grid_y grid_z block_x block_y block_z"),
    *_columns("i4", "registers static_shared dynamic_shared"),
)
_COPY = (
    *_WORK,
    ("bytes", "i8"),
    *_columns("i4", "direction src_kind dst_kind src_device dst_device"),
)
_BY_START = "start_ns", "correlation"

RECORDED = {
    "kernels": Recorded(_KERNEL, "start_ns", _BY_START),
    "memcpys": Recorded(_COPY, "start_ns", _BY_START),
    "memsets": Recorded((*_WORK, ("bytes", "i8"), ("memory_kind", "i4")), "start_ns", _BY_START),
    "unfinished": Recorded(_KERNEL, "start_ns", ("correlation",)),
    "api": Recorded(
        _columns("i8", "start_ns end_ns correlation")
        + _columns("i4", "process thread name_id status stack_id"),
        "start_ns",
        _BY_START,
    ),
    "ranges": Recorded(
        _columns("i8", "start_ns end_ns id parent") + _columns("i4", "process thread name_id"),
        "start_ns",
        ("start_ns", "id"),
    ),
    "collectives": Recorded(
        _columns("i8", "time_ns range_id communicator sequence bytes")
        + _columns("i4", "process thread name_id comm_size comm_rank peer replayed"),
        "time_ns",
        ("time_ns", "range_id"),
    ),
    "allocations": Recorded(
        _columns("i8", "time_ns correlation range_id address bytes")
        + _columns("i4", "process thread device stream memory_kind freed stack_id"),
        "time_ns",
        ("time_ns", "correlation"),
    ),
    "memory_totals": Recorded(
        _columns("i8", "time_ns live_bytes cached_bytes requested_bytes")
        + _columns("i8", "process_bytes used_bytes capacity_bytes")
        + _columns("i4", "process device moment stack_id"),
        "time_ns",
        ("time_ns", "device"),
    ),
    "memory_by_stack": Recorded(
        _columns("i8", "time_ns live_bytes allocated_bytes count")
        + _columns("i4", "process device stack_id"),
        "time_ns",
        ("time_ns", "device", "stack_id"),
    ),
    "stack_samples": Recorded(
        _columns("i8", "start_ns end_ns") + _columns("i4", "process thread stack_id"),
        "start_ns",
        ("start_ns", "thread"),
    ),
    "pc_samples": Recorded(
        _columns("i8", "time_ns offset count")
        + _columns("i4", "process device name_id reason_id stack_id"),
        "time_ns",
        ("time_ns",),
    ),
}

#: The tables that describe where the rows came from.
DESCRIPTIVE: dict[str, Columns] = {
    "processes": (
        ("host", "O"),
        *_columns("i4", "pid rank"),
        *_columns("O", "command visible_devices"),
        ("ended_cleanly", "?"),
        *_columns("i8", "created_ns cuda_ns start_ns end_ns"),
    ),
    "intervals": (*_columns("i4", "process capture"), *_columns("i8", "start_ns end_ns cost_ns")),
    "devices": (
        *_columns("O", "host uuid name"),
        *_columns("i4", "nvml_index sm_count compute_major compute_minor"),
    ),
    "stacks": _columns("i4", "parent frame"),
    "frames": (
        *_columns("O", "function file"),
        *_columns("i4", "line first_line"),
        ("kind", "O"),
        ("is_user", "?"),
        *_columns("O", "source module build_id"),
        ("address", "i8"),
    ),
}

#: A file stores these columns as differences from the row before, which compress well.
STORED_AS_STEPS = ("start_ns", "launch_ns", "time_ns", "correlation", "id", "range_id", "sequence")
#: It stores these as differences from an earlier column.
STORED_AFTER = {"end_ns": "start_ns"}

#: The first columns of `samples`. A float64 for each metric follows.
SAMPLE_KEYS: Columns = _columns("i8", "time_ns device")
