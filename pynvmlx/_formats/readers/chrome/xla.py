"""The events of XLA's profiler, which jax.profiler writes."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from pynvmlx._formats.readers.chrome import events, xplane
from pynvmlx._formats.readers.chrome.events import identifier, memory_kind, nanoseconds
from pynvmlx._formats.readers.shared.request import Request
from pynvmlx._model.frames import Frame

Event = dict[str, Any]

_FUNCTION = re.compile(r"\$(?:(.*):([0-9]{1,9})|\S*) (.*)", re.DOTALL)
_CALL = re.compile(r"cu(da)?[A-Z]\w+(?=$| \()")
_DIRECTIONS = {"MemcpyH2D": 1, "MemcpyD2H": 2, "MemcpyD2D": 8, "MemcpyP2P": 10, "MemcpyOther": -1}
_DETAILS = {"kernel_details", "memcpy_details", "Memset_details", "memset_details"}
_PEER_TO_PEER = 10
# Depending on its version, XLA keeps this many events and silently drops the rest.
_MAX_EVENTS = 1_000_000, 5_000_000


def recognizes(event: Any) -> bool:
    """XLA's first events name the host and the GPUs as "/host:..." and "/device:..."."""
    values = event.get("args") if isinstance(event, dict) and event.get("ph") == "M" else None
    return isinstance(values, dict) and bool(re.search("/(host|device):", str(values.get("name"))))


@functools.lru_cache(maxsize=4096)
def _details(text: str) -> dict[str, str]:
    """Parse a text such as "regs:16 grid:4,1,1"."""
    return dict(part.partition(":")[::2] for part in text.split())


@functools.lru_cache(maxsize=4096)
def _shape(text: str) -> tuple[int, ...]:
    get = _details(text).get
    grid_x, grid_y, grid_z = get("grid", "-1,-1,-1").split(",")
    block_x, block_y, block_z = get("block", "-1,-1,-1").split(",")
    sizes = (get(key, -1) for key in ("regs", "static_shared", "dynamic_shared"))
    return tuple(map(int, (grid_x, grid_y, grid_z, block_x, block_y, block_z, *sizes)))


def _frame(name: str) -> Frame:
    """XLA omits the file's folder, so no frame is known to be user code."""
    if not (match := _FUNCTION.fullmatch(name)):
        return Frame(name[1:])
    return Frame(match[3], match[1] or "", first_line=int(match[2] or -1))


class Xla(events.Collector):
    """Here a `pid` is a device or the host. All of them belong to one process."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._gpus: dict[Any, int] = {}
        self._other_devices: set[Any] = set()
        #: A GPU's other tracks repeat the work of its streams, grouped by module or operation.
        self._is_stream: dict[tuple[Any, Any], bool] = {}
        self._count = 0

    def take_event(self, event: Event) -> None:
        if (phase := event.get("ph")) == "X":
            self._count += 1
            times = nanoseconds(event["ts"]), nanoseconds(event["dur"])
            if (pid := event["pid"]) in self._gpus:
                is_work = not _DETAILS.isdisjoint(event.get("args", ()))
                if is_work or self._is_stream.get((pid, event["tid"]), True):
                    self._on_gpu(event, times)
            elif pid not in self._other_devices:
                self._on_host(event, times)
        elif phase == "M" and event["name"] == "process_name":
            if match := xplane.GPU.search(name := event["args"]["name"]):
                self._gpus[event["pid"]] = int(match[1])
            elif "/device:" in name:
                self._other_devices.add(event["pid"])
        elif phase == "M" and event["name"] == "thread_name":
            self._is_stream[event["pid"], event["tid"]] = event["args"]["name"].startswith("Stream")

    def _on_gpu(self, event: Event, times: tuple[int, int]) -> None:
        get = event.get("args", {}).get
        name, device = get("long_name") or event["name"], self._gpus[event["pid"]]
        ids = int(get("correlation_id", -1)), device, identifier(event["tid"])
        work = *times, 0, *ids, int(get("cuda_graph_id", 0)) or -1
        if name in _DIRECTIONS or get("memcpy_details"):
            values, direction = _details(get("memcpy_details", "")).get, _DIRECTIONS.get(name, -1)
            kinds = memory_kind(values("kind_src", "")), memory_kind(values("kind_dst", ""))
            peers = (device, int(values("dest", -1))) if direction == _PEER_TO_PEER else (-1, -1)
            self.values["memcpys"] += *work, int(values("size", -1)), direction, *kinds, *peers
        elif (details := get("Memset_details") or get("memset_details")) or name == "Memset":
            values = _details(details or "").get
            kind = memory_kind(values("kind", ""))
            self.values["memsets"] += *work, int(values("num_bytes", -1)), kind
        elif not any(map(get, ("memalloc_details", "MemFree_details", "memfree_details"))):
            shape = _shape(get("kernel_details", ""))
            self.values["kernels"] += *work, self.name_id(name), *shape

    def _on_host(self, event: Event, times: tuple[int, int]) -> None:
        name, where = event["name"], (*times, 0, identifier(event["tid"]))
        correlation = event.get("args", {}).get("correlation_id")
        if name.startswith("$"):
            self.values["functions"] += *where, self.frame_id(name, _frame)
        elif correlation is None:
            self.values["ranges"] += *where, self.name_id(name)
        elif call := _CALL.match(name):
            self.values["api"] += *where, int(correlation), self.name_id(call[0])
        else:  # XLA names a launch after the kernel, not after the CUDA call.
            self.values["launches"] += *where, int(correlation)

    def describe(self, header: Mapping[str, Any]) -> int:
        profile, path = self.profile, self.request.path
        session = xplane.session_beside(path)
        process = profile.processes[profile.process_number(0)]
        process.host, process.gpus = session.host, session.gpus
        if session.start_ns < 0:
            profile.note(f"{path} has no date, and no .xplane.pb beside it, so it begins in 1970.")
        elif session.end_ns >= session.start_ns:
            profile.span = session.start_ns, session.end_ns
        if self._other_devices:
            profile.note(f"{path} has devices that are not GPUs, whose work is not read.")
        if self._count in _MAX_EVENTS:
            profile.note(
                f"jax.profiler kept only the first {self._count:,} events in {path}. Profile a "
                "shorter time, or raise TF_PROFILER_TRACE_VIEWER_MAX_EVENTS.",
                damaged=1,
            )
        return max(session.start_ns, 0)
