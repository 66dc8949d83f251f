"""Counters of kernels that are shorter than a sample, against kernels of known bandwidth."""

import json
import tracemalloc

import numpy as np
import pytest
from support import children, jobs, made_up
from support.made_up import EPOCH, kernel, process, span

from pynvmlx import Trace

US, TB = 1000, 1e12
#: Each kernel's microseconds and bytes a second.
STEP = {"a": (47, 2.6 * TB), "b": (65, 0.4 * TB), "c": (55, 1.5 * TB)}


def trapezoid(inside, length):
    """A kernel's traffic rises over its first 2 us, and falls over its last 4."""
    return np.minimum(1, np.minimum(inside / (2 * US), (length - inside) / (4 * US)))


UNEVEN = {
    "loads, computes and stores": lambda inside, length: 0.2 + (abs(inside / length - 0.5) > 0.35),
    "only in its first half": lambda inside, length: inside < length / 2,
    "with an idle tail": lambda inside, length: inside < 0.8 * length,
    "fading": lambda inside, length: length - inside,
}


def traced(
    step=STEP,
    *,
    seed=0,
    gap_us=2,
    hz=10_000,
    late_us=0.5,
    count=600,
    copy_us=0,
    beside=0,
    profile=trapezoid,
):
    chance, now, kernels, copies = np.random.default_rng(seed), 0, [], []
    times, moved = [0], [0]

    def move(start, length, rate):
        """Add its traffic, and return where it ends."""
        inside = np.linspace(0, length, 40)
        shape = np.cumsum(profile(inside, length) * (inside > 0))
        times.extend(start + inside)
        moved.extend(moved[-1] + shape / shape[-1] * rate * length / 1e9)
        return start + length

    for _ in range(count):
        for name_id, (length_us, rate) in enumerate(step.values()):
            start, length = now + int(gap_us * US * chance.uniform(0.5, 1.5)), length_us * US
            length = int(length * chance.uniform(0.98, 1.02))
            kernels.append(kernel(start, length, name_id=name_id))
            now = move(start, length, rate)
        if copy_us and chance.random() < 0.2:
            copies.append(span(now + US, copy_us * US, device=0, direction=1, bytes=1))
            now = move(now + US, copy_us * US, 3 * TB)
    edges = np.arange(0, now + 1e9 / hz, 1e9 / hz)
    rates = np.diff(np.interp(edges - late_us * US, times, moved)) * hz
    rates += beside * chance.random(len(rates))
    samples = made_up.samples(edges[1:] / 1e9, dram_read=rates, nvlink_rx=np.nan, tensor_active=0)
    processes = [process(end_ns=EPOCH + now)]
    rows = {"kernels": kernels, "memcpys": copies, "samples": samples, "processes": processes}
    return Trace(made_up.job(list(step), **rows))


def given(trace, step=STEP):
    """The names that have a figure, each of which is checked against its error."""
    rows = trace.summary("kernel")
    rows = rows[rows["dram_read"] >= 0]
    for name, rate, error in rows[["name", "dram_read", "dram_read_error"]].tolist():
        assert abs(rate - step[name][1]) <= error <= 0.11 * max(r for _, r in step.values()), name
    return sorted(rows["name"])


@pytest.mark.parametrize("options", [{}, {"gap_us": 200}, {"copy_us": 30}, {"hz": 5000}])
def test_short_kernels_get_their_bandwidth_within_a_tenth(options):
    trace = traced(**options)
    assert given(trace) == sorted(STEP)
    for row in trace.summary("kernel"):
        assert row["dram_read"] == pytest.approx(STEP[row["name"]][1], rel=0.1)
        assert (row["tensor_active"], np.isnan(row["nvlink_rx"])) == (0, True)
        assert row["sampled_ns"] > 0.7 * row["total_ns"]


@pytest.mark.parametrize(("fast_us", "slow_us"), [(47, 50), (47, 65), (50, 62), (65, 65)])
def test_two_kernels_whose_loop_is_about_as_long_as_a_sample_are_told_apart(fast_us, slow_us):
    step = {"fast": (fast_us, 4 * TB), "slow": (slow_us, TB)}
    assert given(traced(step, gap_us=1.2, count=1000), step) == sorted(step)


@pytest.mark.parametrize("seed", range(30))
def test_whatever_is_given_is_within_its_error(seed):
    chance = np.random.default_rng(seed)
    step = {
        f"k{number}": (int(chance.choice([3, 8, 20, 40, 90])), chance.uniform(0, 3) * TB)
        for number in range(chance.integers(2, 9))
    } | {"long": (95, 3 * TB)}
    options = {"gap_us": chance.choice([1, 5, 100]), "hz": chance.choice([2000, 10_000])}
    given(traced(step, seed=seed, late_us=chance.uniform(-1, 1), count=200, **options), step)


def test_kernel_with_uneven_traffic_is_within_its_error_or_has_no_figure():
    chance, count = np.random.default_rng(0), 0
    for seed, profile in enumerate([*UNEVEN] * 25):
        step = {name: (int(chance.integers(40, 100)), chance.uniform(0.2, 2) * TB) for name in "ab"}
        options = {"gap_us": chance.choice([2, 20, 100]), "profile": UNEVEN[profile]}
        rows = traced(step, seed=seed, count=200, **options).summary("kernel")
        for name, rate, error in rows[["name", "dram_read", "dram_read_error"]].tolist():
            assert not abs(rate - step[name][1]) > error, (seed, profile)
            count += error >= 0
    assert count > 20


@pytest.mark.parametrize(
    "options", [{"late_us": 10}, {"late_us": 3000, "gap_us": 40}, {"beside": 2 * TB}, {"count": 5}]
)
def test_samples_that_the_kernels_do_not_explain_give_no_figure(options):
    assert given(traced(**options)) == []


@pytest.mark.parametrize("hz", [1000, 10_000])
@pytest.mark.parametrize("gap_us", [20, 60, 200])
def test_traffic_of_other_processes_is_not_given_to_the_kernels(gap_us, hz):
    """One of them adds to every sample, and the other runs in this one's gaps."""
    steady = traced(gap_us=gap_us, hz=hz)
    steady.samples["dram_read"] += TB
    given(steady, {name: (us, rate + TB) for name, (us, rate) in STEP.items()})
    step = {"ours": (50, 0), "theirs": (gap_us, 3 * TB)}
    data = traced(step, hz=hz)._data
    data.rows["kernels"] = data.rows["kernels"][::2]
    given(Trace(data), step)


def test_impossible_readings_give_no_figure_and_no_warning():
    trace = traced()
    trace.samples["tensor_active"], trace.samples["dram_read"][100] = np.inf, 1e300
    assert given(trace) == sorted(STEP)
    assert np.isnan(trace.summary("kernel")["tensor_active"]).all()


def test_one_wild_reading_gives_no_figure():
    trace = traced()
    trace.samples["dram_read"][100] = 1000 * TB
    assert given(trace) == []


def test_kernels_that_all_overlap_take_little_memory():
    trace = traced(count=2000)
    trace.kernels["end_ns"] = trace.kernels["end_ns"].max()
    tracemalloc.start()
    try:
        assert given(trace) == []
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_tiny_kernel_has_none_beside_those_that_do():
    step = STEP | {"tiny": (3, TB)}
    assert {"b", "c"} <= set(given(traced(step), step)) <= set(STEP)


@pytest.mark.parametrize(("short_us", "mean"), [(60, (60 * 2.6 + 140 * 0.3) / 200), (15, np.nan)])
def test_name_with_launches_of_two_sizes_needs_the_rate_of_both(short_us, mean):
    data = traced({"short": (short_us, 2.6 * TB), "long": (140, 0.3 * TB)})._data
    data.rows["kernels"]["name_id"] = 0
    (row,) = Trace(data).summary("kernel")
    assert row["dram_read"] == pytest.approx(mean * TB, rel=0.05, nan_ok=True)


def test_real_kernel_gets_from_coarse_samples_what_it_gets_from_whole_ones():
    data = jobs.load(children.TESTS / "data/format-1/counters-h100")._data
    (whole,) = Trace(data).summary("kernel")
    rows = data.rows["samples"]
    merged = rows[2::3].copy()
    for name in "sm_active", "dram_read":
        merged[name] = rows[name][: 3 * len(merged)].reshape(-1, 3).mean(axis=1)
    data.rows["samples"] = merged
    (pooled,) = Trace(data).summary("kernel")
    for name in "sm_active", "dram_read":
        assert (np.isnan(whole[f"{name}_error"]), pooled[f"{name}_error"] > 0) == (True, True)
        # Whole samples leave out a launch's start and end, in which it does less.
        assert pooled[name] == pytest.approx(0.99 * whole[name], rel=0.01)


def test_report_marks_the_estimates(tmp_path):
    traced().save(path := str(tmp_path / "a.pnx"))
    text = children.command("report", path, "--by", "kernel").stdout
    assert ("~2.6" in text, "~: an estimate" in text) == (True, True)
    rows = json.loads(children.command("report", path, "--json").stdout)["kernels"]
    assert all(0 < row["dram_read_error"] < 0.26 * TB for row in rows)
