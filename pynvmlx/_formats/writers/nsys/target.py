"""Write the tables that describe the session, hosts, processes, GPUs and enumerations."""

import collections
import datetime
import re
from collections.abc import Iterable

import pynvmlx
from pynvmlx._formats.writers.nsys.database import OutputDatabase
from pynvmlx._model.tables import LABELS, Table, Tables

#: A global id is a machine's number, a pid and a thread, and each of the last two has 24 bits.
ID_BITS = 24
UNKNOWN_MEMORY = len(LABELS["memory_kind"])

# Nsight Systems writes UUIDs without this prefix.
_PREFIX = re.compile(r"^GPU-(?=[0-9a-f-]{36}$)")
_HOSTNAME = 619
_FROM_TARGET, _FROM_ANALYSIS, _WARNING = 1, 3, 2
_ENUM = "id INTEGER NOT NULL PRIMARY KEY, name TEXT, label TEXT"


def _write_enumerations(database: OutputDatabase) -> None:
    copies = [(0, "CUDA_MEMCPY_KIND_UNKNOWN", "Unknown")]
    for code, word in enumerate(LABELS["direction"], 1):
        source, target = word.title().split("_To_")
        copies.append((code, f"CUDA_MEMCPY_KIND_{source[0]}TO{target[0]}", f"{source}-to-{target}"))
    database.add_rows("ENUM_CUDA_MEMCPY_OPER", _ENUM, copies)
    kinds = [
        (code, f"CUDA_MEMOPR_MEMORY_KIND_{word.upper()}", word.replace("_", " ").title())
        for code, word in enumerate([*LABELS["memory_kind"], "unknown"])
    ]
    database.add_rows("ENUM_CUDA_MEM_KIND", _ENUM, kinds)


def _write_session(database: OutputDatabase, metadata: Tables) -> None:
    epoch = datetime.datetime(1970, 1, 1)
    utc = (epoch + datetime.timedelta(seconds=metadata.start_ns // 10**9)).isoformat()
    database.add_rows(
        "TARGET_INFO_SESSION_START_TIME",
        "utcEpochNs INTEGER, utcTime TEXT, localTime TEXT",
        [(metadata.start_ns, utc, None)],
    )
    length = metadata.end_ns - metadata.start_ns
    database.add_rows(
        "ANALYSIS_DETAILS",
        "globalVid INTEGER, duration INTEGER, startTime INTEGER, stopTime INTEGER",
        [(1 << 2 * ID_BITS, length, 0, length)],
    )
    about = {"EXPORT_PRODUCT_NAME": "pynvmlx", "EXPORT_PRODUCT_VERSION": pynvmlx.__version__}
    database.add_rows("META_DATA_EXPORT", "name TEXT NOT NULL, value TEXT", about.items())


class _Machines(dict[tuple[str | None, int], int]):
    """The machine bits of global ids. A pid that a host reuses gets a new machine number."""

    def __missing__(self, key: tuple[str | None, int]) -> int:
        self[key] = len(self) + 1 << 2 * ID_BITS
        return self[key]


def _write_processes(database: OutputDatabase, processes: Table, machines: _Machines) -> list[int]:
    uses: collections.Counter[tuple[str | None, int]] = collections.Counter()
    listed, ranks = [], []
    for host, pid, rank, command in processes[["host", "pid", "rank", "command"]].tolist():
        field = max(pid, 0) % 2**ID_BITS
        global_pid = machines[host, uses[host, field]] | field << ID_BITS
        uses[host, field] += 1
        listed.append((global_pid, pid if pid >= 0 else None, command))
        if rank >= 0:
            ranks.append((global_pid | field, rank))
    database.add_rows("PROCESSES", "globalPid INTEGER, pid INTEGER, name TEXT", listed)
    # The report `cuda_api_trace` needs this table, though it may be empty.
    database.add_rows("ThreadNames", "nameId INTEGER, priority INTEGER, globalTid INTEGER", [])
    if ranks:
        database.add_rows("MPI_RANKS", "globalTid INTEGER NOT NULL, rank INTEGER NOT NULL", ranks)
    return [global_pid for global_pid, _, _ in listed]


def write(database: OutputDatabase, metadata: Tables) -> list[int]:
    """Write the tables, and return the `globalPid` of each process."""
    _write_session(database, metadata)
    _write_enumerations(database)
    machines = _Machines()
    global_pids = _write_processes(database, metadata.rows["processes"], machines)
    # nsys joins work to its GPU by `id` alone, so each GPU of the job has a number of its own.
    columns = ["host", "name", "uuid", "sm_count", "compute_major", "compute_minor"]
    devices = metadata.rows["devices"][columns].tolist()
    database.add_rows(
        "TARGET_INFO_GPU",
        "vmId INTEGER NOT NULL, id INTEGER NOT NULL, name TEXT, busLocation TEXT, uuid TEXT, "
        "smCount INTEGER, computeMajor INTEGER, computeMinor INTEGER",
        [
            [machines[host, 0], number, name, None, uuid and _PREFIX.sub("", uuid)]
            + [None if value < 0 else value for value in size]
            for number, (host, name, uuid, *size) in enumerate(devices)
        ],
    )
    database.add_rows(
        "TARGET_INFO_SYSTEM_ENV",
        "globalVid INTEGER, devStateName TEXT, name TEXT, nameEnum INTEGER, value TEXT",
        [(vid, host, "Hostname", _HOSTNAME, host) for (host, _), vid in machines.items() if host],
    )
    return global_pids


def write_diagnostics(database: OutputDatabase, sentences: Iterable[str]) -> None:
    database.add_rows(
        "DIAGNOSTIC_EVENT",
        "timestamp INTEGER, timestampType INTEGER, source INTEGER, severity INTEGER, text TEXT, "
        "globalPid INTEGER",
        [(0, _FROM_TARGET, _FROM_ANALYSIS, _WARNING, text, None) for text in sentences],
    )
