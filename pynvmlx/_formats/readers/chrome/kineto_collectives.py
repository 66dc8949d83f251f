"""Find NCCL's calls among torch.profiler's host events.

The operator `record_param_comms` describes a call. The annotation inside it, such as
`nccl:all_reduce`, is the range that launches the kernel. Older files have only the annotation.
"""

import functools
import hashlib
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from pynvmlx._formats.readers.chrome.events import as_int
from pynvmlx._formats.readers.shared import nccl
from pynvmlx._formats.readers.shared.arrays import unknown
from pynvmlx._formats.readers.shared.profile import Profile, dtype_of
from pynvmlx._model.arrays import groups
from pynvmlx._model.tables import Table

#: Looks up one of an event's `args`.
_Argument = Callable[[str], Any]

PREFIXES = _OPERATOR, _ANNOTATION = "record_param_comms", "nccl:"
COLUMNS = "process thread is_annotation kind communicator sequence bytes comm_size comm_rank peer"

#: PyTorch's names without their underscores. Variants have a suffix, and sends have their ranks.
_KINDS = {kind.lower(): number for number, kind in enumerate(nccl.KINDS)}
_NAME = re.compile(
    f"({'|'.join(_KINDS)})(?:v|base|barrier|(?:intotensor|tensor)?coalesced)?(?: .*)?"
)
#: The kind of `nccl:coalesced`, which launches the sends and receives before it.
_BATCH = len(nccl.KINDS)
_ROOTED = "Broadcast", "Reduce", "Gather", "Scatter"
#: The input of these has a part for each rank.
_SPLIT_INPUT = "ReduceScatter", "Scatter", "AlltoAll"
#: Operators use the names of c10::ScalarType, and annotations use those of C++.
_TYPES = {
    1: "Byte,Char,Bool,unsigned char,signed char,bool",
    2: "Short,UInt16,Half,BFloat16,short,short int",
    4: "Int,UInt32,Float,int,unsigned int,float",
    8: "Long,UInt64,Double,ComplexFloat,long,long int,double,complex<float>",
    16: "ComplexDouble,complex<double>",
}
_TYPE_BYTES = {name: size for size, names in _TYPES.items() for name in names.split(",")}


@functools.lru_cache(maxsize=256)
def _kind(name: str) -> int:
    if name == "coalesced":
        return _BATCH
    match = _NAME.fullmatch(name.replace("_", ""))
    return _KINDS[match[1]] if match else -1


@functools.lru_cache(maxsize=256)
def _communicator(name: str, ranks: str) -> int:
    """The file lacks NCCL's hash. This number is also the same on every rank of the group."""
    digest = hashlib.blake2b(ascii((name, ranks)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def _bytes(count: int, type_name: Any) -> int:
    name = str(type_name).removeprefix("c10::")
    size = 1 if name.startswith("Float8") else _TYPE_BYTES.get(name)
    return nccl.checked(count * size, nccl.MAX_BYTES) if size else -1


def _input_bytes(get: _Argument) -> int:
    shapes, types = get("Input Dims"), get("Input type")
    if not (type(shapes) is type(types) is list and len(shapes) == len(types) > 0):
        return -1
    sizes = []
    for shape, type_name in zip(shapes, types, strict=True):
        if type(shape) is not list or len(shape) > 64:
            return -1
        lengths = [nccl.checked(as_int(length), nccl.MAX_BYTES) for length in shape]
        sizes.append(-1 if -1 in lengths else _bytes(math.prod(lengths), type_name))
    return -1 if -1 in sizes else nccl.checked(sum(sizes), nccl.MAX_BYTES)


def _of_operator(kind: str, get: _Argument) -> tuple[int, ...]:
    def number(key: str, limit: int) -> int:
        return nccl.checked(as_int(get(key)), limit)

    size = number("Group size", nccl.MAX_RANKS) or -1
    count = number("Out msg nelems" if kind in _SPLIT_INPUT else "In msg nelems", nccl.MAX_BYTES)
    if kind == "AlltoAll":
        is_even = get("In split size") == get("Out split size") == "[]"
        count = count // size if is_even and size > 0 else -1
    group, communicator, sequence = get("Process Group Name"), -1, -1
    if type(group) in (str, int):
        communicator = _communicator(str(group), str(get("Process Group Ranks")))
        # PyTorch counts from 1, and counts the sends and receives with all peers together.
        if kind not in nccl.TRANSFERS or size == 2:
            sequence = max(number("Seq", 2**62) - 1, -1)
    rank = number("Rank", size)  # The peer or the root, if the call has one.
    ranks = (-1, rank) if kind in _ROOTED + nccl.TRANSFERS else (rank, -1)
    return communicator, sequence, _bytes(count, get("dtype")), size, *ranks


def values_of(name: str, get: _Argument) -> tuple[int, ...]:
    """Return `COLUMNS` from `is_annotation` on, or nothing if the event is no call."""
    if name == _OPERATOR:
        kind = _kind(str(get("Collective name")))
        return (False, kind, *_of_operator(nccl.KINDS[kind], get)) if 0 <= kind < _BATCH else ()
    if (kind := _kind(name.removeprefix(_ANNOTATION))) < 0:
        return ()
    has_size = kind != _BATCH and nccl.KINDS[kind] not in _SPLIT_INPUT
    return True, kind, -1, -1, _input_bytes(get) if has_size else -1, -1, -1, -1


def _of_thread(events: Table) -> Table:
    """Return a row for each call, with the start of the range that launches it."""
    events = events[np.lexsort((events["is_annotation"], events["start_ns"]))]
    is_annotation, kinds, starts = events["is_annotation"] == 1, events["kind"], events["start_ns"]
    is_inside = is_annotation[1:] & ~is_annotation[:-1] & (starts[1:] <= events["end_ns"][:-1])
    is_kept = np.append(True, ~is_inside) & (kinds != _BATCH)
    # With parts of different sizes, PyTorch makes a batch of other calls than the one it names.
    is_kept[:-1] &= ~(is_inside & (kinds[1:] == _BATCH))
    launches = np.arange(len(events)) + np.append(is_inside, False)
    annotations = np.flatnonzero(is_annotation)
    is_transfer = np.isin(kinds, [nccl.KINDS.index(kind) for kind in nccl.TRANSFERS])
    waiting = np.flatnonzero(is_transfer & ~is_annotation & ~np.append(is_inside, False))
    following = np.append(annotations, -1)[np.searchsorted(annotations, waiting)]
    is_batched = (following >= 0) & (kinds[following] == _BATCH)
    launches[waiting[is_batched]] = following[is_batched]
    events["start_ns"] = starts[launches]
    return events.compress(is_kept)


def add_to(profile: Profile, events: Table) -> None:
    """Turn the collected events into rows of `collectives`."""
    threads = groups(events["process"] << 32 | events["thread"] & 0xFFFFFFFF)
    events = np.concatenate([events[:0], *(_of_thread(events[own]) for _, own in threads)])
    rows = unknown(dtype_of("collectives"), len(events))
    for column in set(COLUMNS.split()) - {"is_annotation", "kind"}:
        rows[column] = events[column]
    rows["time_ns"], rows["replayed"] = events["start_ns"], 0
    for kind, own in groups(events["kind"]):
        rows["name_id"][own] = profile.name_id(nccl.KINDS[kind])
    profile.add("collectives", rows)
