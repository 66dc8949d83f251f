"""The report of an export equals the report of its source, in every format that reads back."""

import random

import pytest
from support import exports, made_up, other_tools, recordings
from support.exports import assert_same_reports, report

import pynvmlx
from pynvmlx._formats.pnx import reader, writer
from pynvmlx._model import tables as _tables

pytestmark = pytest.mark.parametrize("suffix", [".pnx", ".sqlite", ".json"])

OTHER_TOOLS = exports.DATA / "other-profilers"
OWN_FILES = [
    *exports.RECORDINGS,
    *sorted((exports.DATA / "findings").iterdir()),
    *(OTHER_TOOLS / name for name in ("torch.json.gz", "node0.trace.json.gz", "csv.csv")),
]
PUBLIC_FILES = "kineto_alexnet.json.gz", "kineto_nccl_rank0.json.gz", "nsys_fuser_2024.6.sqlite"


def troubled_job(seed):
    """Ranks that hang, are cut short or missing, with every table and every kind of row."""
    chance, tables = random.Random(seed), recordings.random_trace(seed)._data
    rows, processes = tables.rows, tables.rows["processes"]
    tables.names = _tables.name_array([name.replace("\udcff", "?") for name in tables.names])
    counts = {"thread", "stream", "graph", "bytes", "correlation"}
    for name in *_tables.WORK, "api":
        for column in sorted(counts & {*rows[name].dtype.names}):
            rows[name][column] = [chance.choice([-1, 7, 2**31 - 1]) for _ in rows[name]]
    for name in _tables.WORK:  # A process's GPUs are those of its host.
        for column in set(_tables.DEVICE_COLUMNS) & {*rows[name].dtype.names}:
            rows[name][column] = rows[name]["device"]
    rows["ranges"]["end_ns"][:: chance.randrange(2, 9)] = -1
    processes["ended_cleanly"] = [chance.random() < 0.7 for _ in processes]
    processes["rank"] = [chance.choice([rank, rank, 0, -1]) for rank in processes["rank"]]
    rows["devices"]["uuid"][:: chance.randrange(1, 4)] = ""
    rows["devices"]["sm_count"] = chance.choice([-1, 28])
    rows["samples"] = made_up.samples(
        [0, 1e-7, 2e-7, 5], power_draw=[70, 80, 90, 95], device=seed % 6
    )
    tables.losses["unfinished"] = len(rows["unfinished"])
    tables.world_size, tables.job.flags = 16, ["--api"]
    return pynvmlx.Trace(tables)


@pytest.mark.parametrize("seed", range(5))
def test_made_up_job(seed, suffix, tmp_path):
    troubled_job(seed).save(source := tmp_path / "source.pnx")
    choices = [(), (), ("--ranks", "0"), ("--start", "3e-7"), ("--start", "1e-7", "--end", "6e-7")]
    choice = choices[seed % len(choices)]
    if "--ranks" in choice and 0 not in exports.load(source).processes["rank"]:
        choice = ()
    tables = (), ("--by", "memory")
    assert_same_reports([source], target := tmp_path / f"run{suffix}", *choice, tables=tables)
    back = exports.load(target)._data
    assert (back.world_size, back.job.flags) == (16, ["--api"])


@pytest.mark.parametrize("source", OWN_FILES, ids=lambda path: path.name)
def test_real_recording(source, suffix, tmp_path):
    assert_same_reports([source], tmp_path / f"run{suffix}")


@pytest.mark.parametrize("name", PUBLIC_FILES)
def test_public_file(name, suffix, tmp_path):
    assert_same_reports([other_tools.public(name)], tmp_path / f"run{suffix}")


@pytest.mark.parametrize("seed", range(6))
def test_chosen_time_does_not_widen(seed, suffix, tmp_path):
    chance = random.Random(seed)
    source = [*exports.RECORDINGS, OTHER_TOOLS / "torch.json.gz"][seed]
    whole = exports.load(source)
    kernels = sorted(chance.sample(whole.kernels[["start_ns", "end_ns"]].tolist(), 2))
    start, end = (f"{(sum(times) // 2 - whole._data.start_ns) / 1e9:.9f}" for times in kernels)
    assert_same_reports(
        [source], target := tmp_path / f"run{suffix}", "--start", start, "--end", end
    )
    chosen = exports.load(source, start=float(start), end=float(end))._data
    back = exports.load(target)._data
    assert (back.start_ns, back.end_ns, back.window) == (
        chosen.start_ns,
        chosen.end_ns,
        chosen.window,
    )


def test_stacks_of_a_job_in_many_batches(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 100)
    monkeypatch.setattr(reader, "_ROWS_IN_A_BATCH", 200)
    exports.load(OTHER_TOOLS / "torch.json.gz").save(source := tmp_path / "source.pnx")
    assert len(reader.Recording([source]).cuts([0])) > 5
    tables = (), ("--by", "line"), ("--tree",)
    assert_same_reports([source], target := tmp_path / f"run{suffix}", tables=tables)
    assert len(exports.load(target)._data.other_ranges) == 0


@pytest.mark.parametrize("second", [".pnx", ".sqlite", ".json.gz"])
def test_export_of_an_export_still_tells_that_the_job_was_cut_short(second, suffix, tmp_path):
    first, last = tmp_path / f"first{suffix}", tmp_path / f"last{second}"
    assert exports.command(exports.CUT_JOB, "-o", first) == exports.command(first, "-o", last) == 0
    found = report(last, "--no-source")
    assert found == report(exports.CUT_JOB, "--no-source")
    assert found["losses"]["cut_short"] == 1


def test_rank_that_is_chosen_from_an_export(suffix, tmp_path):
    target = tmp_path / f"run{suffix}"
    assert exports.command(exports.H100_JOB, "-o", target) == 0
    flags = "--ranks", "1", "--no-source"
    assert report(target, *flags) == report(exports.H100_JOB, *flags)


def test_range_that_ends_just_before_the_start_is_not_open(suffix, tmp_path):
    ranges = [
        made_up.span(-50, 49, id=0, name_id=0),
        made_up.span(-40, 0, id=1, name_id=0) | {"end_ns": -1},
    ]
    exports.export(made_up.job(ranges=ranges), target := tmp_path / f"run{suffix}")
    assert exports.load(target).ranges["end_ns"].tolist() == [made_up.EPOCH - 1, -1]


@pytest.mark.parametrize("choice", [{}, {"start": 1e-9}])
def test_chosen_rank_lacks_the_losses_of_other_ranks_files(choice, suffix, tmp_path):
    paths = [tmp_path / f"{rank}{suffix}" for rank in range(2)]
    for rank, path in enumerate(paths):
        tables = made_up.job(processes=[made_up.process(rank)], kernels=[made_up.kernel(rank)])
        tables.losses["dropped"], tables.notes = 1 + rank, [f"Of rank {rank}."]
        exports.export(tables, path)
    chosen = exports.load(paths, ranks=1, **choice)
    assert (chosen.losses["dropped"], exports.load(paths).losses["dropped"]) == (2, 3)
    assert [note for note in chosen._data.notes if note.startswith("Of rank")] == ["Of rank 1."]


@pytest.mark.parametrize("choice", [{}, {"start": 1e-9}])
def test_chosen_rank_keeps_losses_that_are_known_only_for_the_job(choice, suffix, tmp_path):
    kernels = [made_up.kernel(rank, process=rank) for rank in range(2)]
    tables = made_up.job(processes=list(map(made_up.process, range(2))), kernels=kernels)
    tables.losses["dropped"] = 5
    exports.export(tables, target := tmp_path / f"run{suffix}")
    assert exports.load(target, ranks=1, **choice).losses["dropped"] == 5
