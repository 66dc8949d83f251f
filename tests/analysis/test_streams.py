"""The view by stream, against known answers."""

import collections
import json
import random

import pytest
from support import children, made_up
from support.loops import CutAt
from support.made_up import kernel

from pynvmlx import Trace, load
from pynvmlx._analysis.summary.job import summarize
from pynvmlx._cli import main
from pynvmlx._model.batches import InMemory

DATA = children.TESTS / "data/streams"
OVERLAP, SERIAL = str(DATA / "overlap.pnx"), str(DATA / "serial.pnx")


def test_copies_count_and_work_within_one_stream_is_no_overlap():
    tables = made_up.job(
        kernels=[kernel(0, 100, stream=7), kernel(90, 110, stream=7), kernel(500, 0, stream=9)],
        memcpys=[made_up.span(150, 100, device=0, stream=8, bytes=1)],
    )
    rows = Trace(tables).summary("stream")
    assert rows[
        ["name", "count", "total_ns", "busy_ns", "overlap_ns", "exclusive_ns"]
    ].tolist() == [
        ("GPU 0, stream 7", 2, 210, 200, 50, 150),
        ("GPU 0, stream 8", 1, 100, 100, 50, 50),
        ("GPU 0, stream 9", 1, 0, 0, 0, 0),
    ]
    assert rows["overlap_percent"] == pytest.approx([25, 50, float("nan")], nan_ok=True)


@pytest.mark.parametrize("seed", range(12))
def test_figures_are_those_of_counting_nanoseconds_in_any_batches(seed):
    rows, chance = made_up.random_rows(seed), random.Random(seed)
    work = rows["kernels"] + rows["memcpys"] + rows["memsets"]
    busy, counts = collections.defaultdict(set), collections.Counter()
    for row in work:
        row["stream"] = chance.choice([-1, 7, 13])
        key = row["process"], row["device"], row["stream"]
        busy[key].update(range(row["start_ns"], row["end_ns"]))
        counts[key] += 1
    expected = []
    for key, own in sorted(busy.items()):
        others = (busy[other] for other in busy if other != key and other[:2] == key[:2])
        expected.append((*key, counts[key], len(own), len(own & set().union(*others))))
    tables, cuts = made_up.job(**rows), [row["start_ns"] + chance.randrange(3) for row in work[::4]]
    for batches in InMemory(tables), CutAt(tables, cuts):
        found = summarize(batches, "stream").tables["streams"]
        columns = ["process", "device", "stream", "count", "busy_ns", "overlap_ns"]
        assert sorted(found[columns].tolist()) == expected
        assert len(set(found["name"])) == len(found)


def test_busy_time_is_cut_to_the_selected_time(tmp_path):
    kernels = [kernel(0, 600, stream=1), kernel(300, 600, stream=2)]
    Trace(made_up.job(kernels=kernels)).save(tmp_path / "run.pnx")
    rows = load(tmp_path / "run.pnx", start=500e-9, end=800e-9).summary("stream")
    assert rows[["total_ns", "busy_ns", "overlap_ns"]].tolist() == [
        (600, 300, 100),
        (600, 100, 100),
    ]


@pytest.mark.parametrize(("path", "percent"), [(OVERLAP, 100), (SERIAL, 0)])
def test_null_stream_operation_serializes_two_streams_on_an_h100(path, percent):
    """Each stream runs 500 kernels of 0.91 ms, in 0.456 s together or in 0.916 s in turn."""
    trace = load(path)
    rows = trace.summary("stream")
    assert rows["count"][:2].tolist() == [500, 500]
    assert rows["busy_ns"][:2] == pytest.approx(0.455e9, rel=0.01)
    assert rows["overlap_percent"][:2] == pytest.approx(percent, abs=1)
    batches = CutAt(trace._data, (trace.kernels["start_ns"][::50] + 1000).tolist())
    assert summarize(batches, "stream").tables["streams"].tolist() == rows.tolist()


def test_diff_fails_when_overlap_is_lost_and_passes_when_it_is_gained(capsys):
    flags = "--by", "stream", "--fail-above", "5", "--json"
    assert main(["diff", OVERLAP, SERIAL, *flags]) == 3
    document = json.loads(capsys.readouterr().out)
    assert [row["fails"] for row in document["streams_exclusive"][:2]] == [True, True]
    assert not any(row["fails"] for row in document["streams"])
    assert main(["diff", SERIAL, OVERLAP, *flags]) == 0
