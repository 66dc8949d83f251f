"""The columns of every table.

The NumPy dtypes and, at build time, the core's row structs are both made from this file, so it
imports nothing. A type is NumPy's code for it; a missing integer is -1.
"""

Layout = tuple[tuple[str, str], ...]


def _columns(code: str, names: str) -> Layout:
    return tuple((name, code) for name in names.split())


_WORK = (
    *_columns("i8", "start_ns end_ns launch_ns correlation range_id"),
    *_columns("i4", "process thread device stream graph stack_id"),
)

#: The tables that the core fills.
RECORDED: dict[str, Layout] = {
    "kernels": (
        *_WORK,
        *_columns("i4", "name_id grid_x grid_y grid_z block_x block_y block_z"),
        *_columns("i4", "registers static_shared dynamic_shared"),
    ),
    "memcpys": (
        *_WORK,
        ("bytes", "i8"),
        *_columns("i4", "direction src_kind dst_kind src_device dst_device"),
    ),
    "memsets": (*_WORK, ("bytes", "i8"), ("memory_kind", "i4")),
    "api": (
        *_columns("i8", "start_ns end_ns correlation"),
        *_columns("i4", "process thread name_id status"),
    ),
    "ranges": (
        *_columns("i8", "start_ns end_ns id parent"),
        *_columns("i4", "process thread name_id"),
    ),
    "allocations": (
        *_columns("i8", "time_ns correlation range_id address bytes"),
        *_columns("i4", "process thread device stream memory_kind freed"),
    ),
    "stack_samples": (
        *_columns("i8", "start_ns end_ns"),
        *_columns("i4", "process thread stack_id"),
    ),
    "pc_samples": (
        *_columns("i8", "time_ns offset count"),
        *_columns("i4", "process device name_id reason_id stack_id"),
    ),
}

#: The tables that describe where the rows came from.
DESCRIPTIVE: dict[str, Layout] = {
    "processes": (
        ("host", "O"),
        *_columns("i4", "pid rank"),
        *_columns("O", "command visible_devices"),
        ("ended_cleanly", "?"),
        *_columns("i8", "created_ns cuda_ns start_ns end_ns"),
    ),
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

#: In a file these columns are stored as steps from the row before,
STORED_AS_STEPS = ("start_ns", "launch_ns", "time_ns", "correlation", "id", "range_id")
#: and these as their distance from an earlier column. Both are small numbers that compress well.
STORED_AFTER = {"end_ns": "start_ns"}

#: What a row of samples begins with; a float64 for each metric follows.
SAMPLE_KEYS: Layout = _columns("i8", "time_ns device")
