"""Read NCCL's calls from its NVTX ranges and their payloads."""

import collections
import contextlib
import dataclasses
import json
import struct
from array import array
from typing import Any

import numpy as np

from pynvmlx._formats.readers.shared import nccl
from pynvmlx._formats.readers.shared.arrays import unknown
from pynvmlx._formats.readers.shared.profile import Profile, dtype_of
from pynvmlx._formats.readers.sqlite.database import Database
from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import Table

_HASH, _BYTES = "NCCL communicator ID", "Message size [bytes]"
_FORMATS = {_HASH: "<Q", _BYTES: "<Q"} | dict.fromkeys(
    ["Peer rank", "Root", "No. of ranks", "Rank"], "<i"
)
#: A blob begins with its domain, its schema, its payload's size and its payload's offset.
_BLOB_HEADER = struct.Struct("<4Q")
_CREATING = "CommInit", "CommSplit", "CommShrink"
_GROUPING = "GroupStart", "GroupEnd", "GroupSimulateEnd"
_COLUMNS = "name_id", "communicator", "sequence", "bytes", "comm_size", "comm_rank", "peer"
_NO_PAYLOADS = (
    "The export has NCCL's calls without their sizes and communicators. For those, make it with "
    "`nsys export --type sqlite --include-json true`."
)
_NOT_COUNTED = (
    "The profile begins after some of NCCL's communicators were made, so their calls have no "
    "sequence numbers and are not matched across ranks."
)


class _Payloads:
    """`--include-json` exports a payload as JSON, and `--include-blobs` as it was in memory."""

    def __init__(self, database: Database) -> None:
        self._offsets: dict[tuple[Any, Any], dict[str, int]] = collections.defaultdict(dict)
        entries = database.rows("NVTX_PAYLOAD_SCHEMA_ENTRIES", "domainId schemaId offset name", str)
        for domain, schema, offset, name in entries:
            if name in _FORMATS and (offset := nccl.checked(offset or 0, 2**16)) >= 0:
                self._offsets[domain, schema][name] = offset

    def fields(self, text: object, blob: object) -> dict[str, Any]:
        with contextlib.suppress(ValueError, RecursionError, struct.error):
            if isinstance(text, str) and isinstance(found := json.loads(text), dict):
                return found
            if isinstance(blob, bytes):
                domain, schema, size, start = _BLOB_HEADER.unpack_from(blob)
                return {
                    name: struct.unpack_from(_FORMATS[name], blob[start : start + size], offset)[0]
                    for name, offset in self._offsets.get((domain, schema), {}).items()
                }
        return {}


@dataclasses.dataclass
class _Communicator:
    size: int = -1
    rank: int = -1
    #: The calls so far: by peer for sends and receives, and under None for the others.
    counts: collections.Counter[int | None] = dataclasses.field(default_factory=collections.Counter)


class _Process:
    """Follows one process's ranges in order of time."""

    def __init__(self) -> None:
        self._communicators: dict[int, _Communicator] = {}
        #: True if the first thing seen was the making of a communicator.
        self._is_from_start: bool | None = None

    def create(self, name: str, communicator: int, size: int, rank: int) -> None:
        if self._is_from_start is None:
            self._is_from_start = name.startswith("CommInit")
        # The payload of a split has the parent's size and rank.
        stated = (size or -1, rank) if name.startswith("CommInitRank") else ()
        self._communicators[communicator] = _Communicator(*stated)

    def call(self, kind: str, communicator: int, peer: int) -> tuple[int, int, int]:
        """Return the call's sequence number, and the size and the rank of its communicator."""
        self._is_from_start = bool(self._is_from_start)
        if communicator < 0 or not (self._is_from_start or communicator in self._communicators):
            return -1, -1, -1
        own = self._communicators.setdefault(communicator, _Communicator())
        own.counts[key := peer if kind in nccl.TRANSFERS else None] += 1
        return own.counts[key] - 1, own.size, own.rank


def _facts(database: Database, table_rows: Integers) -> Integers:
    """For these ascending rows of NVTX_EVENTS: the communicator, bytes, peer, size and rank."""
    payloads, values, wanted = _Payloads(database), array("q"), set(table_rows.tolist())
    for row, (text, blob) in enumerate(database.rows("NVTX_EVENTS", "jsonText binaryData")):
        if row in wanted:
            get = payloads.fields(text, blob).get
            ranks = get("Peer rank", get("Root")), get("No. of ranks"), get("Rank")
            values.append(own & (2**63 - 1) if type(own := get(_HASH)) is int else -1)
            values.append(nccl.checked(get(_BYTES), nccl.MAX_BYTES))
            values.extend(nccl.checked(value, nccl.MAX_RANKS) for value in ranks)
    return np.array(values, np.int64).reshape(-1, 5)


def add_to(profile: Profile, database: Database, ranges: Table, table_rows: Integers) -> None:
    """`table_rows` has the position in NVTX_EVENTS of each of the ranges."""
    names = {
        name_id: name[4:]
        for name, name_id in profile.names.items()
        if name.startswith("nccl")
        and (name[4:] in nccl.KINDS + _GROUPING or name[4:].startswith(_CREATING))
    }
    if not names:
        return
    is_nccl = np.isin(ranges["name_id"], list(names))
    order = np.argsort(ranges["start_ns"][is_nccl], kind="stable")
    ranges, facts = ranges[is_nccl][order], _facts(database, table_rows[is_nccl])[order]
    processes: dict[int, _Process] = collections.defaultdict(_Process)
    depths = collections.Counter[tuple[int, int]]()
    grouped: dict[tuple[int, int], list[int]] = collections.defaultdict(list)
    values = np.full((len(ranges), len(_COLUMNS)), -1, np.int64)
    # For each call, the range that launches its kernels: its own, or the one that ends its group.
    launches = np.full(len(ranges), -1, np.int64)
    threads = ranges[["process", "thread", "name_id"]]
    for at in range(len(ranges)):
        process, thread, name_id = threads[at].item()
        communicator, size_bytes, peer, size, rank = facts[at].tolist()
        name, who = names[name_id], (process, thread)
        if name in nccl.KINDS:
            sequence, size, rank = processes[process].call(name, communicator, peer)
            values[at] = profile.name_id(name), communicator, sequence, size_bytes, size, rank, peer
            grouped[who].append(at)
        elif name in _GROUPING:
            depths[who] = max(depths[who] + (1 if name == "GroupStart" else -1), 0)
        else:
            processes[process].create(name, communicator, size, rank)
        if depths[who] == 0:
            launches[grouped.pop(who, [])] = -1 if name == "GroupSimulateEnd" else at
    launching, values = ranges[launches[launches >= 0]], values[launches >= 0]
    rows = unknown(dtype_of("collectives"), len(values))
    for column, own in zip(_COLUMNS, values.T, strict=True):
        rows[column] = own
    rows["time_ns"], rows["replayed"] = launching["start_ns"], 0
    rows["process"], rows["thread"] = launching["process"], launching["thread"]
    profile.add("collectives", rows)
    if len(rows) and (rows["bytes"] < 0).all():
        profile.note(_NO_PAYLOADS)
    if (rows["sequence"][rows["communicator"] >= 0] < 0).any():
        profile.note(_NOT_COUNTED)
