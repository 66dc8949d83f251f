"""Summaries and busy time, against slow and plain sums over seeded random traces."""

import collections
import random
import statistics

import numpy as np
import pytest
from support import made_up
from support.made_up import EPOCH, NAMES, table

from pynvmlx import Trace


def make_trace(kernels, ranges=(), length=1000):
    kernels, ranges = ([row | {"process": 0} for row in rows] for rows in (kernels, ranges))
    processes = [made_up.process(end_ns=EPOCH + length)]
    return Trace(made_up.job(processes=processes, kernels=kernels, ranges=ranges))


def random_kernel(chance):
    start = EPOCH + chance.randrange(900)
    end = start + chance.randrange(100)
    return {
        "start_ns": start,
        "end_ns": end,
        "name_id": chance.randrange(len(NAMES)),
        "device": chance.choice([0, 3]),
    }


@pytest.mark.parametrize("seed", range(20))
def test_kernel_summary(seed):
    chance = random.Random(seed)
    kernels = [random_kernel(chance) for _ in range(chance.randrange(1, 30))]
    times = collections.defaultdict(list)
    for kernel in kernels:
        times[NAMES[kernel["name_id"]]].append(kernel["end_ns"] - kernel["start_ns"])
    summary = make_trace(kernels).summary()
    assert summary.dtype.names[:3] == ("name", "count", "total_ns")
    assert list(summary["total_ns"]) == sorted(map(sum, times.values()), reverse=True)
    for row in summary:
        own = times[row["name"]]
        assert (row["count"], row["min_ns"], row["max_ns"]) == (len(own), min(own), max(own))
        assert abs(row["mean_ns"] - statistics.mean(own)) <= 0.5
        assert row["median_ns"] == int(statistics.median(own))
        assert row["share"] == pytest.approx(100 * sum(own) / summary["total_ns"].sum())


@pytest.mark.parametrize("seed", range(40))
def test_range_summary_counts_work_once_for_each_name_that_was_open(seed):
    chance = random.Random(seed)
    nests = seed % 2
    ranges, kernels, open_ranges = [], [], []
    total, own, launches, wall, by_call = (collections.Counter() for _ in range(5))
    for time in range(EPOCH, EPOCH + 80):
        action = chance.choice(["open", "close", "launch"])
        if action == "open" and time < EPOCH + 40:
            parent = open_ranges[-1]["id"] if open_ranges else -1
            row = {"id": time - EPOCH, "parent": parent, "name_id": chance.randrange(3)}
            ranges.append(row | {"start_ns": time, "end_ns": -1})
            open_ranges.append(ranges[-1])
        elif open_ranges and (action == "close" or time >= EPOCH + 40):
            open_ranges.pop(-1 if nests else chance.randrange(len(open_ranges)))["end_ns"] = time
        elif open_ranges:
            kernel = random_kernel(chance) | {"launch_ns": time, "range_id": open_ranges[-1]["id"]}
            kernels.append(kernel)
            own[NAMES[open_ranges[-1]["name_id"]]] += kernel["end_ns"] - kernel["start_ns"]
            by_call.update(
                {row["id"]: kernel["end_ns"] - kernel["start_ns"] for row in open_ranges}
            )
            for name in {NAMES[row["name_id"]] for row in open_ranges}:
                total[name] += kernel["end_ns"] - kernel["start_ns"]
                launches[name] += 1
        wall.update({NAMES[row["name_id"]] for row in open_ranges})
    counts = collections.Counter(NAMES[row["name_id"]] for row in ranges)
    summary = make_trace(kernels, ranges).summary("range")
    assert sorted(row[:6] for row in summary.tolist()) == [
        (name, counts[name], total[name], own[name], wall[name], launches[name])
        for name in sorted(counts)
    ]
    for row in summary:
        calls = [by_call[each["id"]] for each in ranges if NAMES[each["name_id"]] == row["name"]]
        expected = int(statistics.median(calls)), min(calls), max(calls)
        assert row[["median_ns", "min_ns", "max_ns"]].tolist() == expected
        assert abs(row["mean_ns"] - statistics.mean(calls)) <= 0.5


@pytest.mark.parametrize("seed", range(20))
def test_busy_counts_overlapping_kernels_once(seed):
    chance = random.Random(seed)
    kernels = [random_kernel(chance) for _ in range(chance.randrange(1, 40))]
    period = chance.choice([1, 7, 100, 333, 5000])
    running = collections.defaultdict(lambda: np.zeros(1000, bool))
    for kernel in kernels:
        column = "communication" if kernel["name_id"] == 3 else "busy"
        running[kernel["device"], column][kernel["start_ns"] - EPOCH : kernel["end_ns"] - EPOCH] = 1
    rows = make_trace(kernels).busy(hz=1e9 / period)
    devices = sorted({kernel["device"] for kernel in kernels})
    assert rows[["time_ns", "device"]].tolist() == [
        (EPOCH + start, device) for start in range(0, 1000, period) for device in devices
    ]
    for row in rows:
        start = row["time_ns"] - EPOCH
        for column in "busy", "communication":
            expected = 100 * running[row["device"], column][start : start + period].mean()
            assert row[column] == pytest.approx(expected)


def test_range_summary_of_a_long_chain_of_overlapping_ranges():
    count = 20_000
    ranges = [
        {"id": n, "parent": n - 1, "name_id": n % 2, "start_ns": 10 * n, "end_ns": 10 * n + 15}
        for n in range(count)
    ]
    kernels = [
        {"range_id": n, "launch_ns": 10 * n + 1, "start_ns": 0, "end_ns": 1} for n in range(count)
    ]
    launches = dict(make_trace(kernels, ranges).summary("range")[["name", "launches"]].tolist())
    assert launches == {"a": count, "b": count - 1}


def test_busy_is_nan_from_where_an_unfinished_kernel_may_have_run():
    place = {"process": 0, "device": 0, "stream": 7, "name_id": 0}
    t = make_trace([place | {"start_ns": EPOCH, "end_ns": EPOCH + 600}])
    t._data.rows["unfinished"] = table(
        "unfinished", [place | {"process": 0, "launch_ns": EPOCH + 5}]
    )
    np.testing.assert_equal(t.busy(hz=4e6)["busy"], [100, 100, np.nan, np.nan])


def test_unfinished_kernel_does_not_wait_behind_another_process_stream():
    rows = [made_up.kernel(0, 600, stream=7, process=0)]
    hung = [{"device": 0, "stream": 7, "process": 1, "launch_ns": EPOCH + 300}]
    tables = made_up.job(
        kernels=rows, unfinished=hung, processes=[made_up.process(n) for n in (0, 1)]
    )
    np.testing.assert_equal(Trace(tables).busy(hz=4e6)["busy"], [100, np.nan, np.nan, np.nan])


def test_ranges_that_are_each_others_parents_end_the_climb():
    ranges = [made_up.span(0, 50, id=n, parent=1 - n, name_id=n) for n in (0, 1)]
    t = Trace(made_up.job(ranges=ranges, kernels=[made_up.kernel(range_id=1, launch_ns=EPOCH)]))
    assert t.summary("range")["total_ns"].tolist() == [10, 10]


def test_to_pandas_adds_names_and_durations():
    frame = make_trace([{"start_ns": EPOCH, "end_ns": EPOCH + 3, "name_id": 1}]).to_pandas()
    assert frame[["name", "start_ns", "duration_ns"]].values.tolist() == [["b", EPOCH, 3]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.summary("kernels"), "Did you mean 'kernel'"),
        (lambda t: t.to_pandas("memcpy"), "Did you mean 'memcpys'"),
        (lambda t: t.busy(0), "hz must be more than 0"),
        (lambda t: t.busy(float("nan")), "hz must be more than 0"),
        (lambda t: t.busy(1e9), "choose a lower rate"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(make_trace([random_kernel(random.Random(0))], length=10**12))
