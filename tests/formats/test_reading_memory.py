"""torch.profiler's `[memory]` and `[OutOfMemory]` events."""

import collections
import random

import numpy as np
import pytest
from support.other_tools import event, kineto

import pynvmlx
from pynvmlx._formats.readers.shared import memory


def block(time, address, size, allocated, device=0, kind=1, **more):
    """Without an address, the request failed."""
    args = {"Device Type": kind, "Device Id": device, "Bytes": size, "Addr": address}
    args |= {"Total Allocated": allocated, "Total Reserved": 10_000}
    name = "[OutOfMemory]" if address is None else "[memory]"
    about = {"ph": "i", "cat": "cpu_instant_event", "name": name, "pid": 100, "tid": 101}
    args = {key: value for key, value in args.items() if value is not None}
    return about | {"ts": time / 1000, "args": args} | more


def function(name, start, end):
    return event("python_function", name, start, end)


def figures(trace, by):
    return trace.summary(by)[["name", "peak_bytes", "live_bytes", "allocated_bytes"]].tolist()


def test_blocks_have_their_functions_and_modules_and_a_failure_is_found(tmp_path):
    events = [
        *(function("app.py(1): main", 0, 100), function("app.py(20): ask", 70, 90)),
        *(function("nn.Module: Net_0", 20, 50), function("app.py(10): forward", 21, 49)),
        *(block(10, 1, 100, 1100), block(30, 2, 500, 1600), block(31, 3, 10**9, 10**9, -1, 0)),
        *(block(55, 2, -500, 1100), block(60, 9, -300, 800), block(80, None, 2**40, 800)),
    ]
    gpus = [{"id": 0, "totalGlobalMem": 2**34}]
    trace = pynvmlx.load(kineto(tmp_path / "a.json", events, deviceProperties=gpus))
    earlier = "(earlier or not followed)", 1000, 700, -1
    assert figures(trace, "memory-function") == [
        earlier,
        ("forward", 500, 0, 500),
        ("main", 100, 100, 100),
    ]
    assert figures(trace, "memory-module")[0] == ("Net", 500, 0, 500)
    last = trace.memory_totals[["cached_bytes", "requested_bytes", "capacity_bytes"]][-1]
    assert last.tolist() == (9200, 2**40, 2**34)
    (found,) = trace.findings()
    assert (found.kind, "ask" in found.title, "1.00 TiB" in found.title) == ("oom", True, True)


def test_peak_may_be_before_the_first_event(tmp_path):
    trace = pynvmlx.load(kineto(tmp_path / "a.json", [block(10, 1, -100, 900)]))
    assert figures(trace, "memory") == [("(earlier or not followed)", 1000, 900, -1)]


@pytest.mark.parametrize("seed", range(4))
def test_few_snapshots_have_the_exact_peak_and_end_of_each_gpu(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_STRETCHES", 5)
    chance, live, events, states = random.Random(seed), ({}, {}), [], ([], [])
    for n in range(300):
        device, address, name = chance.randrange(2), chance.randrange(12), f"f{n // 4 % 5}"
        own, time = live[device], n // 4 * 1000  # Several events have the same time.
        if address in own:
            size = -own.pop(address)[1]
        else:
            own[address] = name, (size := chance.randrange(1, 2**30))
        held = collections.Counter()
        for holder, each in own.values():
            held[holder] += each
        states[device].append(held)
        # The first releases of PyTorch with these events wrote no totals.
        events.append(block(time, address, size, held.total() if seed else None, device))
        events += [function(f"app.py(1): {name}", time, time + 900)] * (n % 4 == 0)
    trace = pynvmlx.load(kineto(tmp_path / "a.json", events))
    peaks = [max(own, key=collections.Counter.total) for own in states]
    rows = figures(trace, "memory-function")
    assert {row[0]: row[1] for row in rows if row[1]} == peaks[0] + peaks[1]
    assert {row[0]: row[2] for row in rows if row[2]} == states[0][-1] + states[1][-1]
    for device in range(2):
        times = trace.memory_totals["time_ns"][trace.memory_totals["device"] == device]
        assert len(times) <= 6
        assert (np.diff(times) > 0).all()


def test_impossible_events_are_counted_and_left_out(tmp_path):
    bad = [block(1, 2, "many", 5), block(1, 3, 5, 5, device=2**40), block(1, 4, 5, 5, args=None)]
    path = kineto(tmp_path / "a.json", [block(10, 1, 100, 100), *bad])
    with pytest.warns(pynvmlx.LossWarning, match="3 (events|of the)"):
        assert pynvmlx.load(path).memory_totals["live_bytes"].tolist() == [100]
