"""Sums made a batch at a time, against slow and plain sums over all the rows of a job."""

import collections
import dataclasses
import random
import statistics
import tracemalloc
import weakref

import numpy as np
import pytest
from support import made_up
from support.loops import CutAt
from support.made_up import HOUR, NAMES, NCCL

from pynvmlx import Trace
from pynvmlx._analysis.summary import durations
from pynvmlx._analysis.summary.job import summarize
from pynvmlx._model.batches import InMemory, with_rows
from pynvmlx._model.tables import DTYPES, name_array

DAY = 24 * HOUR


def length(row):
    return row["end_ns"] - row["start_ns"]


def plain_statistics(rows, name_of):
    times = collections.defaultdict(list)
    for row in rows:
        times[name_of(row)].append(length(row))
    return {
        name: (len(own), sum(own), int(statistics.median(own)), min(own), max(own))
        for name, own in times.items()
    }


def statistics_of(rows):
    columns = rows[["count", "total_ns", "median_ns", "min_ns", "max_ns"]]
    return dict(zip(rows["name"], columns.tolist(), strict=True))


def moments(rows):
    return {time for row in rows for time in range(row["start_ns"], row["end_ns"])}


def tables_of(tables, by=None):
    return summarize(InMemory(tables), by).tables


class Generated:
    """Ranks that run one after another on one GPU, with durations that never repeat."""

    def __init__(self, ranks, kernels):
        spans = [{"start_ns": n * DAY, "end_ns": (n + 1) * DAY} for n in range(ranks)]
        self.metadata = made_up.job(
            processes=[made_up.process(n, **s) for n, s in enumerate(spans)]
        )
        self.kernels, self.given = kernels, []

    def cuts(self, processes):
        return []

    def of_process(self, process, window):
        rows = np.zeros(self.kernels, DTYPES["kernels"])
        rows["start_ns"] = process * DAY + np.arange(len(rows)) * 10**9
        rows["end_ns"] = rows["start_ns"] + np.random.default_rng(process).integers(
            10**9, size=len(rows)
        )
        return self.give(
            rows,
            with_rows(self.metadata, process, {"kernels": rows}, self.metadata.other_ranges),
        )

    def samples_of(self, device):
        rows = made_up.samples([0, 1], energy=[0, 5], memory_used=7)
        return self.give(rows, rows)

    def give(self, rows, batch):
        assert not self.given or self.given[-1]() is None, "the previous batch is still held"
        self.given.append(weakref.ref(rows))
        return batch


@pytest.mark.parametrize("seed", range(10))
class TestSeveralProcesses:
    @pytest.mark.parametrize("most_bins", [2, 2**19])
    def test_statistics_are_those_of_all_rows_at_once(self, seed, most_bins, monkeypatch):
        monkeypatch.setattr(durations, "_MAX_BINS", most_bins)
        rows = made_up.random_rows(seed)
        tables = tables_of(made_up.job(**rows))
        for name in "kernels", "api":
            expected = plain_statistics(rows[name], lambda row: NAMES[row["name_id"]])
            assert statistics_of(tables[name]) == expected
        on_host = plain_statistics(rows["ranges"], lambda row: NAMES[row["name_id"]])
        columns = tables["ranges"][["name", "wall_median_ns", "wall_min_ns", "wall_max_ns"]]
        assert sorted(columns.tolist()) == sorted((n, *own[2:]) for n, own in on_host.items())

        def kind(row):
            return {0: "unknown", 1: "host_to_device", 2: "device_to_host"}.get(
                row.get("direction"), "memset"
            )

        copies = rows["memcpys"] + rows["memsets"]
        assert statistics_of(tables["copies"]) == plain_statistics(copies, kind)
        for name, size in tables["copies"][["name", "bytes"]].tolist():
            assert size == sum(row["bytes"] for row in copies if kind(row) == name)

    def test_range_owns_only_the_work_of_its_own_process(self, seed):
        rows = made_up.random_rows(seed)
        names = {(row["process"], row["id"]): NAMES[row["name_id"]] for row in rows["ranges"]}
        expected = dict.fromkeys(names.values(), 0)
        for row in rows["kernels"] + rows["memcpys"] + rows["memsets"]:
            if "range_id" in row:
                expected[names[row["process"], row["range_id"]]] += length(row)
        tables = made_up.job(**rows)
        assert dict(Trace(tables).summary("range")[["name", "total_ns"]].tolist()) == expected
        assert dict(tables_of(tables, "range")["ranges"][["name", "total_ns"]].tolist()) == expected

    def test_process_has_computing_apart_from_communication_and_copies(self, seed):
        rows = made_up.random_rows(seed)
        tables = made_up.job(**rows)
        summary = Trace(tables).summary("process")
        assert summary.dtype.names[:3] == ("name", "count", "total_ns")
        assert list(summary["total_ns"]) == sorted(summary["total_ns"], reverse=True)
        assert sorted(summary["process"]) == list(range(len(rows["processes"])))
        for row in summary:
            parts = {"computing_ns": [], "communication_ns": [], "copy_ns": []}
            for work in rows["kernels"] + rows["memcpys"] + rows["memsets"]:
                if work["process"] == row["process"]:
                    part = {None: "copy_ns", NCCL: "communication_ns"}.get(work.get("name_id"))
                    parts[part or "computing_ns"].append(length(work))
            assert {part: row[part] for part in parts} == {p: sum(t) for p, t in parts.items()}
            assert row["total_ns"] == sum(map(sum, parts.values()))
            assert row["count"] == sum(map(len, parts.values()))
        streamed = tables_of(tables, "process")["processes"][list(summary.dtype.names)]
        assert sorted(streamed.tolist()) == sorted(summary.tolist())

    def test_shared_gpu_is_busy_once_and_by_its_own_hosts_clock(self, seed):
        rows = made_up.random_rows(seed)
        tables = made_up.job(**rows)
        timeline = Trace(tables).busy(hz=1e7)
        assert (np.diff(timeline["time_ns"]) >= 0).all()
        for row in tables_of(tables, "device")["devices"]:
            local = moments(each for each in rows["processes"] if each["host"] == row["host"])
            if not local:
                assert (row["covered_ns"], row["busy_ns"]) == (-1, -1)
                continue
            assert row["covered_ns"] == max(local) + 1 - min(local)
            intervals = timeline[timeline["device"] == row["device"]]
            assert len(intervals) == (row["covered_ns"] / 100 if row["count"] else 0)
            own = [kernel for kernel in rows["kernels"] if kernel["device"] == row["device"]]
            for column, is_nccl in ("busy", False), ("communication", True):
                time = len(moments(k for k in own if (k["name_id"] == NCCL) == is_nccl))
                assert row[f"{column}_ns"] == time == pytest.approx(intervals[column].sum())
                assert row[f"{column}_percent"] == pytest.approx(100 * time / row["covered_ns"])


@pytest.mark.parametrize("seed", range(30))
def test_median_is_exact_when_durations_are_too_many_to_keep(seed, monkeypatch):
    monkeypatch.setattr(durations, "_MAX_BINS", 8)
    chance = np.random.default_rng(seed)
    least, spread = chance.choice([-50, 0, 10**9, 2**61]), chance.choice([9, 10**4, 10**12])
    keys, values = chance.integers(5, size=(9, 41)), least + chance.integers(spread, size=(9, 41))
    totals = durations.Durations(6)
    while not totals.is_settled:
        for batch in zip(keys, values, strict=True):
            totals.add(*batch)
        totals.settle()
    own = [values[keys == key].tolist() for key in range(5)]
    medians = [(statistics.median_low(each) + statistics.median_high(each)) // 2 for each in own]
    assert totals.table(name_array(list("abcdef")))["median_ns"].tolist() == [*medians, -1]


def test_median_is_unknown_if_the_rows_change_between_passes(monkeypatch):
    monkeypatch.setattr(durations, "_MAX_BINS", 2)
    totals = durations.Durations(1)
    for batches in 3, 2:
        for batch in range(batches):
            totals.add(np.zeros(10, int), 10**9 + 10 * batch + np.arange(10))
        totals.settle()
    assert totals.is_settled
    assert totals.table(name_array(["a"]))[["count", "median_ns"]].tolist() == [(30, -1)]


def test_each_batch_is_read_twice_and_let_go_before_the_next():
    batches = Generated(ranks=5, kernels=10)
    assert summarize(batches).launches == 50
    assert [rows() for rows in batches.given] == [None] * 11


def test_memory_does_not_grow_with_the_rows_of_all_ranks(monkeypatch):
    monkeypatch.setattr(durations, "_MAX_BINS", 2000)

    def peak(ranks):
        batches = Generated(ranks, kernels=10_000)
        tracemalloc.start()
        try:
            assert summarize(batches).tables["kernels"]["median_ns"] == pytest.approx(5e8, rel=0.05)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # The first call imports the views.
    few = peak(5)
    assert peak(30) - few < 25 * 10_000  # Under a byte for each further row.


def test_losses_that_reading_finds_are_in_the_summary():
    class Damaged(Generated):
        def samples_of(self, device):
            self.metadata = dataclasses.replace(self.metadata, losses={"damaged": 1}, notes=["Oh."])
            return super().samples_of(device)

    summary = summarize(Damaged(ranks=1, kernels=1))
    assert (summary.losses, summary.notes) == ({"damaged": 1}, ["Oh."])


NAN = np.nan


@pytest.mark.parametrize(
    ("times", "metrics", "expected"),
    [
        ([0, 1, 2], {"energy": [40, NAN, 70], "power_draw_instant": 9}, (30, "energy", 2)),
        ([0, 1, 2, 3], {"energy": [0, 50, 0, 20]}, (70, "energy", 2)),
        (
            [0, 1],
            {"energy": NAN, "power_draw_instant": [10, 30], "power_draw": 9},
            (9, "power_draw", 1),
        ),
        ([0, 1], {"power_draw_instant": [10, 30]}, (20, "power_draw_instant", 1)),
        (
            [0, 1, 2, 3],
            {"power_draw_instant": NAN, "power_draw": [9, NAN, 9, 9]},
            (9, "power_draw", 1),
        ),
        ([0, 1, 2, 500, 501], {"power_draw": 10}, (30, "power_draw", 3)),
        ([0, 0.5, 1], {"power_draw": [100, 250, 400]}, (400, "power_draw", 1)),
        ([0, 0.125], {"power_draw": [400, 80]}, (10, "power_draw", 0.125)),
        ([0, 60, 120], {"power_draw": 10}, (1200, "power_draw", 120)),
        ([0, 0.1, 0.2, 0.3, 0.4, 0.5, 6, 12, 18], {"power_draw": 10}, (180, "power_draw", 18)),
        ([0, 0, 0, 1, 1, 1], {"power_draw": [10, 40, 10, 10, NAN, 30]}, (20, "power_draw", 1)),
        ([0, 0, 0], {"power_draw": 10}, None),
        ([0, 1], {"power_draw_average": 10}, (10, "power_draw_average", 1)),
        (
            [0, 1, 2, 3],
            {"power_draw_instant": [NAN, NAN, 7, 7], "power_draw": 9},
            (27, "power_draw", 3),
        ),
        ([0, 7200], {"power_draw": 10}, None),
        ([0], {"energy": 0, "power_draw": 10}, None),
        ([0, 0.01], {"energy": 0}, None),
        ([0, 1], {"temperature_gpu": 40}, None),
    ],
)
def test_energy_has_the_best_source_and_is_not_made_up_across_gaps(times, metrics, expected):
    (row,) = tables_of(made_up.job(samples=made_up.samples(times, **metrics)))["devices"]
    joules, source, seconds = expected or (NAN, None, -1e-9)
    found = row[["energy_j", "energy_source", "energy_covered_ns"]].tolist()
    np.testing.assert_equal(found, (joules, source, round(seconds * 1e9)))
    assert row["energy_is_estimate"] == (source not in ("energy", None))


@pytest.mark.parametrize("period_ms", [50, 100, 130, 200, 700])
def test_estimate_of_a_periodic_job_neither_aliases_nor_lags(period_ms):
    moments = np.arange(-1000, 5001)  # In milliseconds. The job runs from 300 until the end.
    watts = np.where((moments >= 300) & (moments % period_ms < 0.3 * period_ms), 700, 120)
    means = np.convolve(watts, np.ones(1000) / 1000)[: len(watts)]
    read = (moments >= 0) & (moments % 100 == 0)
    rows = made_up.samples(
        moments[read] / 1000, power_draw=means[read], power_draw_instant=watts[read]
    )
    (row,) = tables_of(made_up.job(samples=rows))["devices"]
    assert row["energy_j"] == pytest.approx(watts[moments > 0].sum() / 1000, rel=0.03)


@pytest.mark.parametrize("seed", range(25))
def test_time_of_unfinished_kernels_is_not_idle(seed):
    rows, chance = made_up.random_rows(seed), random.Random(seed)
    rows["unfinished"] = [
        row | {"launch_ns": row["start_ns"], "start_ns": -1, "end_ns": -1}
        for row in chance.sample(rows["kernels"], min(len(rows["kernels"]), 4))
    ]
    tables = made_up.job(**rows)
    cuts = [row["start_ns"] for row in chance.sample(rows["ranges"], 3)]
    for batches in InMemory(tables), CutAt(tables, cuts):
        for gpu in summarize(batches, "device").tables["devices"]:
            hung = [
                {
                    "start_ns": row["launch_ns"],
                    "end_ns": rows["processes"][row["process"]]["end_ns"],
                }
                for row in rows["unfinished"]
                if row["device"] == gpu["device"]
            ]
            finished = [row for row in rows["kernels"] if row["device"] == gpu["device"]]
            assert max(gpu["unfinished_ns"], 0) == len(moments(hung) - moments(finished))


@pytest.mark.parametrize(("launch", "percent"), [(800, 25), (300, NAN)])
def test_busy_share_is_of_the_time_that_is_known(launch, percent):
    hung = {"process": 0, "device": 0, "name_id": 1, "launch_ns": made_up.EPOCH + launch}
    (gpu,) = tables_of(made_up.job(kernels=[made_up.kernel(0, 200)], unfinished=[hung]))["devices"]
    np.testing.assert_equal(
        gpu[["unfinished_ns", "busy_percent"]].tolist(), (1000 - launch, percent)
    )
