"""What recording a collective adds to NCCL's call, on the simulated driver."""

import collections
import ctypes
import functools
import tempfile

import numpy as np
from harness import floors, simulation
from harness.timing import alternate, interval, pinned_seconds, show

import pynvmlx

_ROUNDS, _CALLS = 200, 1000


def cost() -> None:
    """The same range in another domain than NCCL's is recorded, but is no collective."""
    call_ns = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, simulation.one_gpu():
        floors.compile_library("nccl_ranges.cpp", path := f"{folder}/nccl_ranges.so")
        with pynvmlx.trace(stacks=True) as trace:
            open_ranges = ctypes.CDLL(path).open_ranges
            for _, domain in alternate([b"NCCL", b"other"], _ROUNDS):
                seconds = pinned_seconds(functools.partial(open_ranges, domain, _CALLS))
                call_ns[domain].append(seconds * 1e9 / _CALLS)
    if len(trace.collectives) != _ROUNDS * _CALLS:
        raise RuntimeError(f"the trace has {len(trace.collectives):,} collectives")
    show("a range, ns", interval(call_ns[b"other"], form="{:.0f}"))
    added = np.subtract(call_ns[b"NCCL"], call_ns[b"other"])
    show("added by its collective (target 1,000)", interval(added, form="{:.0f}"))
