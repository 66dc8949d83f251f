"""The events of Kineto, which torch.profiler writes."""

import functools
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pynvmlx import _tables
from pynvmlx._analysis.grouping import positions
from pynvmlx._formats.foreign.profile import call_name
from pynvmlx._formats.foreign.request import Request
from pynvmlx._formats.from_chrome import events
from pynvmlx._formats.from_chrome.events import Event, identifier, memory_kind, nanoseconds, whole
from pynvmlx._frames import Frame
from pynvmlx._tables import DeviceRow

_DIRECTIONS = "HtoD DtoH HtoA AtoH AtoA AtoD DtoA DtoD HtoH PtoP"
_COPY = re.compile(r"Memcpy (\w+)(?: \((.*) -> (.*)\))?")
_FUNCTION = re.compile(r"(.*)\(([0-9]{1,9})\): (.*)", re.DOTALL)
_NO_SHAPE = -1, -1, -1
_NOTHING: dict[str, Any] = {}
# PyTorch takes the folders of sys.path off its files' names, so a library is known by its own.
_PACKAGES = (
    "torch torchvision torchaudio torchmetrics triton functorch numpy scipy pandas PIL sklearn "
    "transformers diffusers accelerate datasets tokenizers peft timm einops deepspeed megatron "
    "apex flash_attn xformers vllm sglang lightning pytorch_lightning ray tqdm wandb tensorboard "
    "cupy jax sympy typing_extensions IPython ipykernel tornado zmq traitlets pytest _pytest pluggy"
)
_LIBRARIES = sys.stdlib_module_names | set(_PACKAGES.split())
_LIBRARY_PATH = re.compile(r"(site|dist)-packages|/lib(64)?/python3|torchinductor_|^<frozen")


def _frame(name: str) -> Frame:
    """The line that it tells is the function's first, not the one that was running."""
    if not (match := _FUNCTION.fullmatch(name)):
        return Frame(re.sub(r" at 0x[0-9a-f]+>$", ">", name))
    file = match[1]
    package = re.split(r"[/\\]", file)[0].removesuffix(".py")
    is_user = package not in _LIBRARIES and not _LIBRARY_PATH.search(file)
    return Frame(match[3], file, first_line=int(match[2]), is_user=is_user)


@functools.lru_cache(maxsize=256)
def _copy_kinds(name: str) -> tuple[int, int, int]:
    if not (match := _COPY.match(name)):
        return -1, -1, -1
    directions = _DIRECTIONS.split()
    direction = directions.index(match[1]) + 1 if match[1] in directions else -1
    return direction, memory_kind(match[2] or ""), memory_kind(match[3] or "")


def rank_in(header: Mapping[str, Any], request: Request) -> int:
    said = header.get("distributedInfo")
    rank = whole(said.get("rank")) if isinstance(said, dict) else None
    return rank if type(rank) is int and 0 <= rank < 2**31 else request.rank


def _gpus(listed: Any) -> dict[int, DeviceRow]:
    return {
        number: DeviceRow(uuid=str(said.get("uuid", "")), name=said["name"])
        for said in (listed if isinstance(listed, list) else ())
        if isinstance(said, dict) and type(said.get("name")) is str
        if type(number := whole(said.get("id"))) is int
    }


class Kineto(events.Collector):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.is_recognised = False
        self._span: tuple[int, int] | None = None
        self._commands: dict[int, str] = {}
        self._autograd: set[tuple[int, int]] = set()
        self._call_ids: dict[str, int] = {}
        # The names with capitals are those of PyTorch before 1.12.
        kinds: dict[str, Callable[[Event, int, int], None]] = {
            "kernel Kernel": self._kernel,
            "gpu_memcpy Memcpy": self._copy,
            "gpu_memset Memset": self._memset,
            "cuda_runtime cuda_driver Runtime": self._call,
            "user_annotation cpu_op Operator": self._range,
            "python_function": self._function,
            "Trace": self._session,
        }
        self._takers = {name: take for names, take in kinds.items() for name in names.split()}

    def take_event(self, event: Event) -> None:
        phase = event.get("ph")
        if phase == "X":
            if take := self._takers.get(event.get("cat", "")):
                self.is_recognised = True
                take(event, nanoseconds(event["ts"]), nanoseconds(event["dur"]))
        elif phase == "M" and event["name"] == "process_name":
            self._commands[identifier(event["pid"])] = str(event["args"]["name"])
        elif phase == "M" and "pt_autograd" in str(event.get("args")):
            self._autograd.add((identifier(event["pid"]), identifier(event["tid"])))

    def _work(self, event: Event, start: int, length: int) -> tuple[Any, ...]:
        """Its `pid` is the GPU's number, so its process is found later."""
        get = event.get("args", _NOTHING).get
        device, stream = get("device"), get("stream")
        return (
            *(start, length, -1, get("correlation", -1)),
            identifier(event["pid"]) if device is None else device,
            identifier(event["tid"]) if stream is None else stream,
            get("graph id") or -1,
        )

    def _kernel(self, event: Event, start: int, length: int) -> None:
        get = event.get("args", _NOTHING).get
        grid_x, grid_y, grid_z = get("grid", _NO_SHAPE)
        block_x, block_y, block_z = get("block", _NO_SHAPE)
        # Only the sum of static and dynamic shared memory is told, which says all if it is 0.
        shared = 0 if get("shared memory") == 0 else -1
        self.values["kernels"] += (
            *self._work(event, start, length),
            self.name_id(event["name"]),
            *(grid_x, grid_y, grid_z, block_x, block_y, block_z),
            *(get("registers per thread", -1), shared, shared),
        )

    def _copy(self, event: Event, start: int, length: int) -> None:
        get = event.get("args", _NOTHING).get
        *work, device, stream, graph = self._work(event, start, length)
        self.values["memcpys"] += (
            *(*work, get("inDevice", device), stream, graph, get("bytes", -1)),
            *(*_copy_kinds(event["name"]), get("fromDevice", -1), get("toDevice", -1)),
        )

    def _memset(self, event: Event, start: int, length: int) -> None:
        size = event.get("args", _NOTHING).get("bytes", -1)
        kind = memory_kind(event["name"].removeprefix("Memset (").removesuffix(")"))
        self.values["memsets"] += (*self._work(event, start, length), size, kind)

    def _call(self, event: Event, start: int, length: int) -> None:
        if (name := event["name"]) not in self._call_ids:
            self._call_ids[name] = self.name_id(call_name(name))
        correlation = event.get("args", _NOTHING).get("correlation", -1)
        pid, thread = identifier(event["pid"]), identifier(event["tid"])
        self.values["api"] += start, length, pid, thread, correlation, self._call_ids[name]

    def _range(self, event: Event, start: int, length: int) -> None:
        who = identifier(event["pid"]), identifier(event["tid"])
        self.values["ranges"] += start, length, *who, self.name_id(event["name"])
        if event["name"].startswith("autograd::engine::evaluate_function"):
            self._autograd.add(who)

    def _function(self, event: Event, start: int, length: int) -> None:
        who = identifier(event["pid"]), identifier(event["tid"])
        self.values["functions"] += start, length, *who, self.frame_id(event["name"], _frame)

    def _session(self, event: Event, start: int, length: int) -> None:
        if 0 <= start <= start + length < 2**61:
            self._span = start, start + length

    def _find_processes(self) -> None:
        """A trace is of one process, but for those that were merged by other tools."""
        on_host = [r for kind, b in self.batches.items() if kind not in _tables.WORK for r in b]
        pids = {pid for rows in on_host for pid in np.unique(rows["process"]).tolist()}
        work = [rows for kind in _tables.WORK for rows in self.batches[kind]]
        if len(pids) <= 1:
            for rows in work:
                rows["process"] = min(pids, default=-1)
            return
        calls = np.concatenate(self.batches["api"])
        ids, firsts = np.unique(calls["correlation"], return_index=True)
        owners = np.append(calls["process"][firsts], -1)
        for rows in work:
            rows["process"] = owners[positions(ids, rows["correlation"])]
        if (owners[np.searchsorted(ids, calls["correlation"])] != calls["process"]).any():
            self.profile.note(
                f"{self.request.path} joins processes whose correlation ids clash, so work may "
                "count toward the wrong one. Give each process's own trace."
            )

    def describe(self, header: Mapping[str, Any]) -> int:
        self._find_processes()
        self.number_processes()
        if not self.profile.processes:
            self.profile.process_number(-1)
        gpus, host = _gpus(header.get("deviceProperties")), header.get("host_name")
        processes = self.profile.by_key()
        for pid, process in processes.items():
            process.pid, process.rank = pid, rank_in(header, self.request)
            process.command, process.gpus = self._commands.get(pid), gpus
            process.host = host if isinstance(host, str) else ""
        for pid, thread in self._autograd:
            if pid in processes:
                processes[pid].autograd_threads.add(thread)
        origin = whole(header.get("baseTimeNanoseconds"))
        origin_ns = origin if type(origin) is int and 0 <= origin < 2**61 else 0
        if self._span:
            self.profile.span = origin_ns + self._span[0], origin_ns + self._span[1]
        return origin_ns
