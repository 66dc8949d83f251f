"""What the page holds, and the commands that write it. browser/test_page.py opens it."""

import collections
import itertools
import random
import zlib
from base64 import b64decode

import numpy as np
import pytest
from support import children, made_up, pages
from support.made_up import EPOCH, HOUR, NCCL, job, kernel, process, sample, span, stacked_job

import pynvmlx
from pynvmlx._base.formatting import duration
from pynvmlx._cli import main
from pynvmlx._formats.pnx import reader, writer
from pynvmlx._model.batches import InMemory
from pynvmlx._report.html import contents, packing, render
from pynvmlx._report.html.kinds import Numbering
from pynvmlx._report.html.tracks import three_digits

DATA = children.TESTS / "data"


def data_of(tables):
    return pages.data_of(render(InMemory(tables), "job").html)


def test_numbers_of_every_size_and_sign_come_back():
    for bits in range(53):
        values = np.array([0, -1, 2**bits - 1, 1 - 2**bits])
        back = pages.unpack(packing.pack({"a": values, "none": values[:0], "zeros": values[:1]}))
        assert [back[key].tolist() for key in back] == [values.tolist(), [], [0]]
    floats = pages.unpack(packing.pack({"a": np.array([1.5, np.nan]), "b": np.nan}))
    assert (floats["a"][0], np.isnan(floats["a"][1]), floats["b"]) == (1.5, True, None)


@pytest.mark.parametrize("seed", range(5))
def test_only_equal_rows_share_a_number(seed):
    chance, numbering = np.random.default_rng(seed), Numbering(tuple("abcdef"))
    for size in 0, 1, 500, 500:
        values = [[-1, 7], [0, 2**30], [-1, 2**31 - 2], [0, 2**30], [-(2**63), 2**63 - 1]]
        given = {name: chance.choice(own, size) for name, own in zip("abcde", values, strict=True)}
        numbers = numbering.of(size, given)
        for name, column in numbering.columns().items():
            assert (column[numbers] == given.get(name, -1)).all()
    assert len(numbering) == 32


def test_wait_keeps_the_digits_that_are_shown():
    times = np.array([0, 7, 999, 1000, 1234, 9994, 9996, 123_456_789, 999_600, 3 * HOUR])
    codes = three_digits(times)
    assert [duration(c % 1000 * 10 ** (c // 1000)) for c in codes.tolist()] == [
        *map(duration, times[:-1].tolist()),
        "10,800 s",
    ]


def events_of(data):
    found = collections.Counter()
    for track, events in pages.lanes_of(data):
        assert all(a["end"] <= b["start"] for a, b in itertools.pairwise(events))
        for event in events:
            found[track["process"], event["name"], event["start"], event["end"]] += 1
    return found


@pytest.mark.parametrize("seed", range(1, 5))
def test_every_event_is_there_and_none_overlaps_another_in_its_lane(seed, tmp_path, monkeypatch):
    """Also when it is read in many batches. Hosts hours apart are moved to start together."""
    tables = job(**made_up.random_rows(seed))
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 4)
    monkeypatch.setattr(reader, "_ROWS_IN_A_BATCH", 8)
    pynvmlx.Trace(tables).save(tmp_path / "job.pnx")
    recording = reader.Recording([tmp_path / "job.pnx"])
    tables = recording.whole()
    hosts, starts = (tables.rows["processes"][name] for name in ("host", "start_ns"))
    expected = collections.Counter()
    for name in "kernels", "ranges", "api":
        for row in tables.rows[name]:
            origin = int(starts[hosts == hosts[row["process"]]].min())
            times = int(row["start_ns"]) - origin, int(row["end_ns"]) - origin
            expected[(int(row["process"]), tables.names[row["name_id"]], *times)] += 1
    found = events_of(pages.data_of(render(recording, "job").html))
    assert {key: count for key, count in found.items() if key[1] in made_up.NAMES} == expected
    copies = len(tables.rows["memcpys"]) + len(tables.rows["memsets"])
    assert found.total() == expected.total() + copies


def test_samples_of_one_stack_are_one_event_across_batches(tmp_path, monkeypatch):
    samples = [
        sample(10 * n, 10, f"main:{1 + (n >= 70)}", process=n_process, thread=thread)
        for n in range(100)
        for n_process, thread in [(0, 100), (0, 7), (1, 101)]
    ]
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 4)
    monkeypatch.setattr(reader, "_ROWS_IN_A_BATCH", 8)
    kernels = [kernel(10 * n) for n in range(100)]
    tables = stacked_job(processes=[process(0), process(1)], stack_samples=samples, kernels=kernels)
    pynvmlx.Trace(tables).save(tmp_path / "job.pnx")
    recording = reader.Recording([tmp_path / "job.pnx"])
    assert len(recording.cuts([0, 1])) > 2
    lanes = pages.lanes_of(pages.data_of(render(recording, "job").html))
    python = [events for track, events in lanes if track["role"] == "python"]
    assert [[(e["start"], e["end"]) for e in own] for own in python] == [
        [(0, 700), (700, 1000)]
    ] * 3


def test_ranges_of_no_length_share_one_lane():
    lanes = pages.lanes_of(data_of(pages.training()))
    names = [[e["name"] for e in events] for track, events in lanes if track["role"] == "ranges"]
    assert names == [["step"] * 4, ["aten::linear", "aten::mm"] * 4]


def test_coarse_timeline_keeps_the_time_of_each_module_and_of_both_trees(monkeypatch):
    def times():
        timeline, sums = data_of(pages.training())["timeline"], collections.Counter()
        columns = "category", "module", "is_backward", "node", "other_node", "total_ns"
        for *key, time in zip(*(timeline["kinds"][name] for name in columns), strict=True):
            sums[tuple(key)] += time
        return timeline["step_ns"] > 0, sums

    _, exact = times()
    monkeypatch.setattr(contents, "MAX_EVENTS", 10)
    assert times() == (True, exact)


def test_hosts_that_ran_together_keep_their_clocks():
    processes = [process(0), process(1, host="node1", start_ns=EPOCH + 400, end_ns=EPOCH + 2000)]
    data = data_of(job(processes=processes, kernels=[kernel(500, process=1)]))
    assert events_of(data) == {(1, "a", 500, 510): 1}
    assert "by its own clock" in data["notes"][0]


def test_parts_of_a_gpus_time_do_not_overlap():
    kernels = [kernel(0, 100), kernel(50, 100, name_id=NCCL), kernel(60, 10)]
    data = data_of(job(kernels=kernels, memcpys=[span(140, 60, device=0)]))
    assert data["tables"]["devices"]["busy_ns"] == [100]
    assert (data["devices"]["kernels_ns"][0], data["devices"]["work_ns"][0]) == (150, 200)


@pytest.mark.parametrize("seed", range(4))
def test_large_job_has_a_coarse_timeline_and_exact_totals(seed, monkeypatch):
    chance, kernels, time = random.Random(seed), [], 0
    for _ in range(3000):
        length = chance.choice([chance.randrange(30)] * 300 + [20_000])
        kernels.append(
            kernel(time, length, name_id=chance.randrange(3), stream=chance.choice([7, 8]))
        )
        time += length + chance.randrange(10)
    tables = job(kernels=kernels, processes=[process(end_ns=EPOCH + time)])
    exact = data_of(tables)
    monkeypatch.setattr(contents, "MAX_EVENTS", 1000)
    made = render(InMemory(tables), "job")
    coarse = pages.data_of(made.html)
    assert (exact["timeline"]["step_ns"], coarse["tables"]) == (0, exact["tables"])
    assert "more than 1,000 events" in made.remarks[0]
    events = [event for _, lane in pages.lanes_of(coarse) for event in lane]
    assert len(events) == events_of(coarse).total() <= 100
    assert sum(event["joined"] for event in events) == len(kernels)
    busy = sum(event["end"] - event["start"] - event["idle"] for event in events)
    assert busy == sum(coarse["tables"]["kernels"]["total_ns"])


def test_joined_events_take_the_kind_that_ran_longest(monkeypatch):
    monkeypatch.setattr(contents, "MAX_EVENTS", 10)
    kernels = [kernel(20 * n, 10 if n % 3 else 15, name_id=int(n % 3 > 0)) for n in range(30)]
    ((_, (event,)),) = pages.lanes_of(data_of(job(kernels=kernels)))
    assert (event["name"], event["joined"], event["start"], event["end"]) == ("b", 30, 0, 590)


def test_many_samples_are_joined_and_keep_their_peaks_and_gaps(monkeypatch):
    monkeypatch.setattr(contents, "MAX_SAMPLES", 10)
    power = np.full(1000, 100.0)
    power[17], power[400:700] = 700, np.nan
    rows = made_up.samples(np.arange(1000) / 10, power_draw=power, fan=np.nan)
    (own,) = data_of(job(samples=rows))["samples"]
    (curve,) = own["curves"]
    assert own["is_coarse"]
    assert len(curve["mean"]) == 11
    assert (curve["high"][0], curve["low"][0], curve["high"][1]) == (700, 100, 100)
    assert curve["mean"][0] == pytest.approx(100 + 600 / 91)
    assert np.isnan(curve["mean"]).sum() == 2


def text_in(path):
    return zlib.decompress(b64decode(path.read_text().split('"text/plain">')[1].split("<")[0]))


def test_source_can_be_left_out(tmp_path, capsys):
    words = ["report", str(DATA / "format-1/job-h100"), "--html", str(tmp_path / "a.html")]
    assert main(words) == 0
    assert b"sum ^= step" in text_in(tmp_path / "a.html")
    assert main([*words, "--no-source"]) == 0
    assert not any(line in text_in(tmp_path / "a.html") for line in (b"sum ^=", b"cudaMalloc(&"))
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("Wrote ")) == ("", 2)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--html", "job.pnx"], "is a part of the recording"),
        (["--html", "."], "is not a regular file"),
        (["--html", "no/such.html"], "no/such.html: No such file"),
        (["--html", "a.html", "--by", "kernel"], "The page has every table"),
        (["--html", "a.html", "--start", "9"], "the recording lasts"),
    ],
)
def test_page_that_cannot_be_written_harms_nothing(more, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pynvmlx.Trace(job(kernels=[kernel()])).save("job.pnx")
    (tmp_path / "a.html").write_text("older")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["report", "job.pnx", *more]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
