"""The columns that nvprof and Nsight Systems both take from CUPTI's records."""

from collections.abc import Mapping

from pynvmlx._formats.readers.shared.arrays import renumbered
from pynvmlx._formats.readers.shared.profile import Profile
from pynvmlx._formats.readers.sqlite.database import Database
from pynvmlx._model.tables import Table

PREFIX = "CUPTI_ACTIVITY_KIND_"
LOST_NAME = "(name lost)"

TIMES = {"start_ns": "start", "end_ns": "end"}
CALL = TIMES | {"correlation": "correlationId", "status": "returnValue"}
WORK = TIMES | {
    "correlation": "correlationId",
    "device": "deviceId",
    "stream": "streamId",
    "graph": "graphId",
}
KERNEL = WORK | {
    **{f"{part}_{axis}": part + axis.upper() for part in ("grid", "block") for axis in "xyz"},
    "registers": "registersPerThread",
    "static_shared": "staticSharedMemory",
    "dynamic_shared": "dynamicSharedMemory",
}
COPY = WORK | {
    "bytes": "bytes",
    "direction": "copyKind",
    "src_kind": "srcKind",
    "dst_kind": "dstKind",
    "src_device": "srcDeviceId",
    "dst_device": "dstDeviceId",
}


def add_replays(profile: Profile, rows: Table) -> None:
    """Add CUDA graphs that were traced as a whole, named as in our own traces."""
    rows["name_id"] = renumbered(rows["graph"], lambda n: profile.name_id(f"CUDA graph {n}"))
    profile.add("kernels", rows)


def note_unread(database: Database, profile: Profile, tables: Mapping[str, str]) -> None:
    """Note which unsupported tables have rows. `tables` maps each to a description."""
    present = dict.fromkeys(what for table, what in tables.items() if database.has_rows(table))
    if present:
        profile.note(f"The profile also has these, which are not read: {', '.join(present)}.")
