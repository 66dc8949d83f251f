"""What must agree when the same steps ran under pynvmlx, and then under another profiler."""

import collections

import pytest

STEPS = 20


def _launches(trace):
    shapes = trace.kernels[["grid_x", "grid_y", "block_x", "registers"]].tolist()
    return collections.Counter(shapes)


def _inward_bytes(trace):
    return trace.memcpys["bytes"][trace.memcpys["direction"] == 1].sum()


def check(ours, theirs):
    assert not any(theirs.losses.values())
    assert _launches(theirs) == _launches(ours)
    assert _inward_bytes(theirs) == _inward_bytes(ours) == STEPS * 2048 * 2048 * 4
    longest, our_longest = theirs.summary()[0], ours.summary()[0]
    assert (longest["name"], longest["count"]) == (our_longest["name"], our_longest["count"])
    assert longest["median_ns"] == pytest.approx(our_longest["median_ns"], rel=0.2)
    assert 0 < theirs.kernels["start_ns"].min() - ours.kernels["end_ns"].max() < 120 * 10**9
    assert (theirs.kernels["launch_ns"] > 0).all()
    assert dict(theirs.summary("range")[["name", "count"]].tolist())["step"] == STEPS
    assert theirs.devices["name"][0] == ours.devices["name"][0]


def check_torch(ours, theirs):
    """PyTorch copies on the caller's thread, so all the work has the step's range and function."""
    check(ours, theirs)
    everything = len(theirs.kernels) + len(theirs.memcpys) + len(theirs.memsets)
    assert dict(theirs.summary("range")[["name", "launches"]].tolist())["step"] == everything
    assert dict(theirs.summary("function")[["name", "count"]].tolist())["step"] == everything
