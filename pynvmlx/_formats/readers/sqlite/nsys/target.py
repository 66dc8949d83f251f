"""Read an Nsight Systems export's description of the machine and the profiled processes."""

import re
import shlex
from collections.abc import Mapping

from pynvmlx._base import launchers
from pynvmlx._formats.readers.shared.profile import Process, Profile, stated_gpu
from pynvmlx._formats.readers.sqlite.database import Database
from pynvmlx._model.tables import DeviceRow

#: A global id has 24 bits for the thread, 24 for the process, and then the machine.
THREAD_BITS = 24
_LOW = 2**THREAD_BITS - 1
_LONGEST_NS = 2**61
# Without a date, start one second after the epoch, since some rows precede the session's start.
_NO_DATE_NS = 10**9
_INCOMPLETE = re.compile(r"Not all \w+ events|(were|was|been) (dropped|lost)", re.IGNORECASE)


def origin_ns(database: Database, profile: Profile) -> int:
    for (time_ns,) in database.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", int):
        if 0 <= time_ns < _LONGEST_NS:
            return int(time_ns)
    profile.note("The profile has no date, so its times are as if it began in 1970.")
    return _NO_DATE_NS


def _launch(database: Database) -> tuple[list[str], dict[str, str]]:
    """Return the command line that nsys started, and its environment."""
    words, environment = [], {}
    for name, value in database.rows("META_DATA_CAPTURE", "name value", str):
        if re.fullmatch(r"PROCESS_0:(COMMAND|ARGUMENT_[0-9]+)", str(name)):
            words.append(value)
        elif name == "PROCESS_0:ENVIRONMENT_VARIABLE":
            variable, _, setting = value.partition("=")
            environment[variable] = setting.strip('"')
    return words, environment


def _uuid(value: object) -> str:
    known = value if isinstance(value, str) else ""
    return f"GPU-{known}" if re.fullmatch(r"[0-9a-f-]{36}", known) else known


def _describe_gpus(database: Database, processes: Mapping[int, Process]) -> None:
    """A row's `deviceId` is its process's CUDA device number, which may differ from `id`."""
    by_id: dict[object, DeviceRow] = {}
    by_number: dict[int, DeviceRow] = {}
    columns = "cuDevice name uuid smCount computeMajor computeMinor id"
    for number, name, uuid, *size, key in database.rows("TARGET_INFO_GPU", columns, int):
        gpu = stated_gpu(name, _uuid(uuid), *size)
        by_id[key] = by_number[number if isinstance(number, int) else key] = gpu
    own: dict[object, dict[int, DeviceRow]] = {}
    columns = "pid gpuId uuid numMultiprocessors cudaId"
    for pid, key, uuid, sms, number in database.rows("TARGET_INFO_CUDA_DEVICE", columns, int):
        gpu = by_id.get(key, DeviceRow())
        # Under MIG a process has only some of its GPU's SMs.
        size = [sms or gpu.sm_count, gpu.compute_major, gpu.compute_minor]
        own.setdefault(pid, {})[number] = stated_gpu(gpu.name, gpu.uuid or _uuid(uuid), *size)
    for process in processes.values():
        process.gpus = own.get(process.pid, by_number)


def describe(database: Database, profile: Profile, strings: Mapping[int, str], origin: int) -> None:
    processes = profile.by_key()
    words, environment = _launch(database)
    settings = database.rows("TARGET_INFO_SYSTEM_ENV", "name globalVid value", str)
    hosts = {
        machine >> 2 * THREAD_BITS if isinstance(machine, int) else None: value
        for name, machine, value in settings
        if name == "Hostname"
    }
    profile.tables.world_size = launchers.size(environment)
    for key, process in processes.items():
        process.pid = -1 if key == -1 else key & _LOW
        process.host = hosts.get(key >> THREAD_BITS, next(iter(hosts.values()), ""))
        process.visible_devices = environment.get("CUDA_VISIBLE_DEVICES")
        if (rank := launchers.rank(environment)) >= 0:
            process.rank = rank

    def of(global_id: int) -> Process:
        """The file also lists processes that were not profiled. They get a throwaway object."""
        return processes.get(global_id >> THREAD_BITS) or Process()

    for name, who in database.rows("PROCESSES", "name globalPid", int):
        if isinstance(name, str):
            of(who).command = shlex.join(words) if words[:1] == [name] else name
    for rank, who in database.rows("MPI_RANKS", "rank globalTid", int):
        if isinstance(rank, int) and 0 <= rank < 2**31:
            of(who).rank = rank
    for name_id, who in database.rows("ThreadNames", "nameId globalTid", int):
        if strings.get(name_id, "").startswith("pt_autograd"):
            of(who).autograd_threads.add(who & _LOW)
    _describe_gpus(database, processes)
    for (length,) in database.rows("ANALYSIS_DETAILS", "duration", int):
        if 0 < length < _LONGEST_NS:
            profile.span = origin, origin + length
    events = database.rows("DIAGNOSTIC_EVENT", "text", str)
    for text in list(dict.fromkeys(text for (text,) in events if _INCOMPLETE.search(text)))[:5]:
        profile.note(f"Nsight Systems warned: {text}")
