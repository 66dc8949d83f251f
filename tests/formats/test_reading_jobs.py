"""What holds for the profiles of every other tool: gzip, ranks, windows, and being left alone."""

import contextlib
import gc
import json
import os
import sqlite3
import tempfile

import pytest
from support import children
from support.children import PACKAGE, stripped
from support.other_tools import (
    PROFILES,
    gzipped,
    kineto,
    kineto_kernel,
    nsys,
    report,
)

import pynvmlx
from pynvmlx import FormatError, LossWarning
from pynvmlx._cli import main

DURATIONS = [1000, 300, 2000]


@pytest.fixture(params=PROFILES)
def write(request):
    return PROFILES[request.param]


def durations(trace):
    return list(trace.kernels["end_ns"] - trace.kernels["start_ns"])


def state(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["profile", "wrong.csv", "wrong.pnx", "a b?c#d%41é.sqlite"])
def test_file_is_known_by_its_content_gzipped_or_not(name, write, tmp_path):
    plain = pynvmlx.load(path := write(tmp_path / name))
    packed = pynvmlx.load(gzipped(path).rename(path))
    assert durations(plain) == DURATIONS
    assert packed.kernels.tolist() == plain.kernels.tolist()


def test_nothing_is_written_to_it_or_beside_it_or_left_behind(write, tmp_path, monkeypatch):
    (folder := tmp_path / "job").mkdir(), (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    paths = write(folder / "rank0"), gzipped(write(tmp_path / "1")).rename(folder / "rank1")
    before = state(folder)
    assert [len(pynvmlx.load(each).kernels) for each in (*paths, folder)] == [3, 3, 6]
    gc.collect()
    assert (state(folder), os.listdir(scratch)) == (before, [])


def test_database_that_is_still_being_written_is_read_with_a_warning(tmp_path):
    path = nsys(tmp_path / "run.sqlite", "PRAGMA journal_mode = WAL")
    assert (durations(pynvmlx.load(path)), os.listdir(tmp_path)) == (DURATIONS, [path.name])
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("DELETE FROM CUPTI_ACTIVITY_KIND_RUNTIME")
        with pytest.warns(LossWarning) as caught:
            assert durations(pynvmlx.load(path)) == DURATIONS
    assert "may lack what is in run.sqlite-wal" in str(caught[0].message)


@pytest.mark.parametrize("pattern", ["rank{}.out", "run.{}.out", "node7_rank-{}_4711.out"])
def test_files_of_ranks_are_one_job(pattern, write, tmp_path):
    paths = [write(tmp_path / pattern.format(rank)) for rank in (2, 0, 1)]
    for given in tmp_path, paths, [tmp_path, *paths]:
        t = pynvmlx.load(given)
        assert list(t.processes["rank"]) == [0, 1, 2]
        assert t.summary()[["count", "total_ns"]].tolist() == [(6, 9000), (3, 900)]
        assert list(t.summary("process")["count"] >= 3) == [True] * 3
        chosen = pynvmlx.load(given, ranks=[1])
        assert (list(chosen.processes["rank"]), durations(chosen)) == ([1], DURATIONS)


def test_numbers_in_names_that_do_not_count_from_0_are_no_ranks(tmp_path):
    t = pynvmlx.load([nsys(tmp_path / f"run.{pid}.sqlite") for pid in (4711, 4712)])
    assert list(t.processes["rank"]) == [-1, -1]


def test_rank_in_the_file_wins_over_its_name(tmp_path):
    for number, rank in enumerate([5, 4]):
        events = [kineto_kernel(f"of {rank}", 1, 2)]
        kineto(tmp_path / f"rank{number}.json", events, distributedInfo={"rank": rank})
    assert list(pynvmlx.load(tmp_path, ranks=4).summary()["name"]) == ["of 4"]
    with pytest.raises(ValueError, match=r"4.*5"):
        pynvmlx.load(tmp_path, ranks=0)


def test_ranks_share_a_gpu_only_if_its_uuid_says_so(tmp_path):
    known = pynvmlx.load([nsys(tmp_path / f"rank{rank}.sqlite") for rank in range(2)])
    unknown = pynvmlx.load([kineto(tmp_path / f"rank{rank}.json") for rank in range(2)])
    assert (len(known.devices), len(unknown.devices)) == (1, 2)


def test_gpu_of_a_lone_process_keeps_cuda_s_number(tmp_path):
    gpus = [{"id": number, "name": f"GPU {number}"} for number in range(4)]
    path = kineto(
        tmp_path / "run.json", [kineto_kernel("k", 1, 2, device=2)], deviceProperties=gpus
    )
    for t in pynvmlx.load(path), pynvmlx.load(path, end=1):
        assert (list(t.kernels["device"]), t.devices["name"][2]) == ([2], "GPU 2")


def test_window_keeps_the_rows_that_overlap_it(write, tmp_path):
    path = write(tmp_path / "run")
    assert durations(pynvmlx.load(path, start=3e-6, end=6e-6)) == [300]
    assert durations(pynvmlx.load(path, start=9e-6)) == [2000]
    assert durations(pynvmlx.load(path, end=1.8e-6)) == [1000]


def test_window_counts_from_the_start_of_all_ranks(tmp_path):
    for rank, start in enumerate([0, 10**9]):
        events = [kineto_kernel("k", start, start + 5), kineto_kernel("k", 3 * 10**9, 4 * 10**9)]
        kineto(tmp_path / f"{rank}.json", events, distributedInfo={"rank": rank})
    assert durations(pynvmlx.load(tmp_path, ranks=1, start=0.5, end=1.5)) == [5]


def test_formats_mix_with_each_other_and_with_a_log(tmp_path):
    paths = [nsys(tmp_path / "a"), kineto(tmp_path / "b"), tmp_path / "c.pnx", tmp_path / "d"]
    pynvmlx.load(paths[1]).save(paths[2])
    paths[3].write_text("timestamp, index, power.draw [W]\n2023/11/14 22:13:20.000002, 0, 9 W\n")
    t = pynvmlx.load([*paths[:2], gzipped(paths[2]), paths[3]], timezone="UTC")
    assert t.summary()[["name", "count"]].tolist() == [("gemm", 6), ("relu", 3)]
    assert list(t.samples["power_draw"]) == [9]


def test_folder_s_other_files_are_no_damage_but_a_broken_rank_is(tmp_path):
    gzipped(nsys(tmp_path / "rank0.sqlite"))
    (tmp_path / "rank0.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 2024\0")
    (tmp_path / "train.py").write_text("import torch\n")
    (tmp_path / "._rank0.sqlite").write_bytes(b"\0\5")
    assert durations(pynvmlx.load(tmp_path)) == DURATIONS
    (tmp_path / "rank1.sqlite").write_bytes((tmp_path / "rank0.sqlite").read_bytes()[:5000])
    with pytest.warns(LossWarning) as caught:
        assert durations(pynvmlx.load(tmp_path)) == DURATIONS
    assert "rank1.sqlite cannot be read: it is an SQLite database that is cut" in str(
        caught[0].message
    )
    with pytest.raises(FormatError, match=r"rank1\.sqlite cannot be read"):
        pynvmlx.load(sorted(tmp_path.glob("rank?.sqlite")))


def test_report_and_export(write, tmp_path, capsys):
    path = write(tmp_path / "run")
    assert "90.9% 3.00 us 2 1.50 us 1.50 us 1.00 us 2.00 us gemm" in report(capsys, path)
    kernels = json.loads(report(capsys, gzipped(path), "--by", "kernel", "--json"))["kernels"]
    assert [row["total_ns"] for row in kernels] == [3000, 300]
    assert main(["export", str(path), "-o", str(tmp_path / "copy.pnx")]) == 0
    assert (
        pynvmlx.load(tmp_path / "copy.pnx").kernels.tolist() == pynvmlx.load(path).kernels.tolist()
    )


def test_no_compiled_code_is_needed(tmp_path):
    paths = [str(write(tmp_path / name)) for name, write in PROFILES.items()]
    (tmp_path / "log").write_text("index, power.draw [W]\n0, 9 W\n")
    site = stripped(tmp_path / "site")
    child = children.run(
        f"""
        t = pynvmlx.load({[*paths, "log"]!r})
        print(pynvmlx.__path__[0], len(t.kernels), len(t.samples))
        """,
        cwd=tmp_path,
        PYTHONPATH=os.pathsep.join([str(site), str(PACKAGE.parent)]),
    )
    assert child.stdout.split() == [str(site / "pynvmlx"), "12", "1"]
