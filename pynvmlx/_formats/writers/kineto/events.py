"""Format rows as Kineto events, one per line. Each starts with a comma, so none can be first."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats.attachment import JSON_COLUMNS
from pynvmlx._formats.writers.shared import flat, lines
from pynvmlx._formats.writers.shared.lines import Part, Strings, number, only_in
from pynvmlx._model import tables
from pynvmlx._model.tables import LABELS, Tables

Rows = Mapping[str, NDArray[Any]]

_DAY_NS = 86_400 * 10**9
_MEMORY = ["Unknown", *(word.replace("_", " ").title() for word in LABELS["memory_kind"])]
_DIRECTIONS = ["Unknown"] + [
    "to".join(side[0] for side in word.upper().split("_TO_")) for word in LABELS["direction"]
]


def _quoted(names: Any) -> tables.Names:
    return np.array([json.dumps(name).encode() for name in names], object)


_COPIES = _quoted(
    "Memcpy {} ({} -> {})".format(*kind)
    for kind in itertools.product(_DIRECTIONS, _MEMORY, _MEMORY)
)
_MEMSETS = _quoted(f"Memset ({memory})" for memory in _MEMORY)


def _code(rows: Rows, column: str) -> NDArray[Any]:
    return np.asarray(flat.label_codes(column, rows[column]) + 1)


def _argument(key: str, values: NDArray[Any], decimals: int = 0) -> list[Part]:
    return only_in(values != -1, [b'"%b": ' % key.encode(), *number(values, decimals), b", "])


def _last_arguments(table: str, rows: Rows) -> list[Part]:
    *keys, last = JSON_COLUMNS[table]
    parts = [part for key in keys for part in _argument(key, rows[key])]
    return [*parts, b'"%b": ' % last.encode(), *number(rows[last]), b"}}"]


def _triple(key: str, rows: Rows) -> list[Part]:
    x, y, z = (number(rows[f"{key}_{axis}"]) for axis in "xyz")
    parts = [b'"%b": [' % key.encode(), *x, b", ", *y, b", ", *z, b"], "]
    return only_in(rows[f"{key}_x"] != -1, parts)


def _traffic(rows: Rows) -> list[Part]:
    sizes, durations = rows["bytes"], rows["end_ns"] - rows["start_ns"]
    millionths = np.rint(sizes * 1e6 / np.maximum(durations, 1))  # A byte a nanosecond is 1 GB/s.
    is_known = (sizes >= 0) & (durations > 0) & (millionths < 2**62)
    bandwidths = np.where(is_known, millionths, -1).astype(np.int64)
    return _argument("bytes", sizes) + _argument("memory bandwidth (GB/s)", bandwidths, 6)


class Events:
    """Formats the rows of one job."""

    def __init__(self, metadata: Tables) -> None:
        #: Times count from here, so that a double holds their nanoseconds. Rows may start before
        #: the recording does, and viewers drop an event whose time is negative.
        self.base_ns = max(metadata.start_ns // _DAY_NS - 1, 0) * _DAY_NS
        hosts = metadata.rows["devices"]["host"].tolist()
        counters = {host: itertools.count() for host in hosts}
        #: Each GPU's number on its host. The final -1 maps an unknown GPU (-1) to itself.
        self.gpu_numbers = np.array([*(next(counters[host]) for host in hosts), -1])
        self._names = _quoted(metadata.names)
        self._longest = max(map(len, self._names), default=0)
        self._is_driver_call = np.array([bool(re.match("cu[A-Z]", n)) for n in metadata.names], int)

    def of(self, batch: Tables, pid: int) -> Iterator[bytes]:
        for table, parts_of in (
            ("ranges", lambda rows: self._ranges(rows, pid)),
            ("api", lambda rows: self._calls(rows, pid)),
            ("kernels", self._kernels),
            ("memcpys", self._copies),
            ("memsets", self._memsets),
        ):
            for rows in lines.in_batches(batch.rows[table], self._longest):
                own = flat.contiguous_columns(rows)
                yield lines.join([*parts_of(own), *_last_arguments(table, own)], len(rows))

    def _event(
        self, rows: Rows, category: Part, name: Strings, pid: list[Part], tid: str, args: list[Part]
    ) -> list[Part]:
        """Format an event, except for the arguments that `_last_arguments` adds."""
        has_ended = rows["end_ns"] >= 0
        durations = np.where(has_ended, rows["end_ns"] - rows["start_ns"], 0)
        phase = only_in(has_ended, [b"X"]) + only_in(~has_ended, [b"B"])
        return [
            *(b',\n{"ph": "', *phase, b'", "cat": "', category, b'", "name": ', name),
            *(b', "pid": ', *pid, b', "tid": ', *number(rows[tid])),
            *(b', "ts": ', *number(rows["start_ns"] - self.base_ns, 3)),
            *only_in(has_ended, [b', "dur": ', *number(durations, 3)]),
            *(b', "args": {', *args),
        ]

    def _work(self, rows: Rows, category: bytes, name: Strings, more: list[Part]) -> list[Part]:
        gpu = number(self.gpu_numbers[rows["device"]])
        args = [
            *(b'"device": ', *gpu, b", "),
            *_argument("stream", rows["stream"]),
            *_argument("correlation", rows["correlation"]),
            *_argument("graph id", rows["graph"]),
        ]
        return self._event(rows, category, name, gpu, "stream", args + more)

    def _kernels(self, rows: Rows) -> list[Part]:
        static, dynamic = rows["static_shared"].astype(np.int64), rows["dynamic_shared"]
        shared = np.where(np.maximum(static, dynamic) < 0, -1, static.clip(0) + dynamic.clip(0))
        args = [
            *_argument("registers per thread", rows["registers"]),
            *_argument("shared memory", shared),
            *_triple("grid", rows),
            *_triple("block", rows),
        ]
        return self._work(rows, b"kernel", Strings(rows["name_id"], self._names), args)

    def _copies(self, rows: Rows) -> list[Part]:
        kinds = [_code(rows, column) for column in ("direction", "src_kind", "dst_kind")]
        codes = np.ravel_multi_index(kinds, (len(_DIRECTIONS), len(_MEMORY), len(_MEMORY)))
        args = [
            *_argument("fromDevice", self.gpu_numbers[rows["src_device"]]),
            *_argument("toDevice", self.gpu_numbers[rows["dst_device"]]),
            *_traffic(rows),
        ]
        return self._work(rows, b"gpu_memcpy", Strings(codes, _COPIES), args)

    def _memsets(self, rows: Rows) -> list[Part]:
        name = Strings(_code(rows, "memory_kind"), _MEMSETS)
        return self._work(rows, b"gpu_memset", name, _traffic(rows))

    def _calls(self, rows: Rows, pid: int) -> list[Part]:
        category = Strings(self._is_driver_call[rows["name_id"]], [b"cuda_runtime", b"cuda_driver"])
        args = _argument("correlation", rows["correlation"])
        name = Strings(rows["name_id"], self._names)
        return self._event(rows, category, name, [b"%d" % pid], "thread", args)

    def _ranges(self, rows: Rows, pid: int) -> list[Part]:
        name = Strings(rows["name_id"], self._names)
        return self._event(rows, b"user_annotation", name, [b"%d" % pid], "thread", [])
