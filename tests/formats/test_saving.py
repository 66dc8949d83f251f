"""Saving and loading recordings that are whole."""

import collections
import os
import shutil

import numpy as np
import pytest
from support import children, jobs, made_up
from support.gpu import SPIN, durations, names
from support.jobs import load, losses
from support.made_up import EPOCH
from support.recordings import contents, random_trace

import pynvmlx
from pynvmlx import Trace
from pynvmlx._analysis.summary.job import summarize
from pynvmlx._formats.pnx import reader, writer
from pynvmlx._model import tables as _tables
from pynvmlx._model.batches import InMemory

FORMAT_1 = children.TESTS / "data/format-1"


@pytest.mark.parametrize("seed", range(15))
def test_saved_trace_loads_as_it_was(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 1 + seed)
    monkeypatch.setattr(writer, "_CHARACTERS_A_CHUNK", 3 * seed)
    original = random_trace(seed)
    original.save(tmp_path / "saved")
    t = load(tmp_path / "saved")
    assert contents(t) == contents(original)
    assert (t.losses, t._data.notes) == (original.losses, ["A note."])
    for rows in t.kernels, t.memcpys, t.api, t.ranges:
        assert (np.diff(rows["start_ns"]) >= 0).all()
        assert rows.flags.writeable


def test_trace_of_this_process_and_an_empty_one(gpu, tmp_path):
    with pynvmlx.trace(api=True, hz=100) as original, pynvmlx.annotate("step"):
        gpu.spin()
    for trace in original, Trace(_tables.Tables()):
        trace.export(tmp_path / "saved.pnx")
        assert contents(load(tmp_path / "saved.pnx")) == contents(trace)


@pytest.mark.parametrize("seed", range(15))
def test_window_and_ranks_give_the_rows_that_a_filter_would(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 4)
    numbers = np.random.default_rng(seed)
    whole = random_trace(seed)
    whole.save(tmp_path / "saved.pnx")
    ranks = [0, *numbers.integers(0, 12, 4)]
    start = int(numbers.integers(0, 900))
    end = start + int(numbers.integers(1, 2000))
    t = load(tmp_path / "saved.pnx", ranks=ranks, start=start / 1e9, end=end / 1e9)
    start, end = whole._data.start_ns + start, whole._data.start_ns + end
    chosen = np.flatnonzero(np.isin(whole.processes["rank"], ranks))
    assert t.processes["pid"].tolist() == whole.processes["pid"][chosen].tolist()
    for name in "kernels", "memcpys", "memsets", "api", "ranges":
        rows = getattr(whole, name)
        rows = rows[np.isin(rows["process"], chosen)]
        rows = rows[(rows["end_ns"] >= start) & (rows["start_ns"] < end)]
        rows["process"] = np.searchsorted(chosen, rows["process"])
        assert sorted(getattr(t, name).tolist()) == sorted(rows.tolist())
    samples = whole.samples[(start <= whole.samples["time_ns"]) & (whole.samples["time_ns"] < end)]
    is_near = np.isin(whole.devices["host"][samples["device"]], t.processes["host"])
    assert t.samples.tobytes() == samples[is_near].tobytes()


@pytest.mark.parametrize("seed", range(6))
def test_report_in_short_windows_equals_that_of_all_the_rows(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 3)
    monkeypatch.setattr(reader, "_ROWS_IN_A_BATCH", 2)
    path = tmp_path / "saved.pnx"
    random_trace(seed).save(path)
    window = [(None, None), (200, 800)][seed % 2]
    recording = reader.Recording([FORMAT_1 / "job" if seed == 0 else path], None, *window)
    assert recording.cuts(range(len(recording.metadata.rows["processes"])))
    whole, stretched = summarize(InMemory(recording.whole())), summarize(recording)
    assert stretched.launches == whole.launches
    for name, rows in whole.tables.items():
        assert repr(stretched.tables[name].tolist()) == repr(rows.tolist())


def test_small_processes_are_cut_if_together_they_exceed_a_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 3)
    random_trace(1).save(tmp_path / "saved.pnx")
    recording = reader.Recording([tmp_path / "saved.pnx"])
    everyone = range(len(recording.metadata.rows["processes"]))
    largest = max(source.rows for source in recording.index.sources.values())
    monkeypatch.setattr(reader, "_ROWS_IN_A_BATCH", largest + 1)
    assert not any(recording.cuts([process]) for process in everyone)
    assert recording.cuts(everyone)


def test_energy_does_not_cover_a_time_in_which_no_process_sampled(tmp_path):
    for rank, times in enumerate([[0, 1, 2], [10, 11]]):
        rows = made_up.samples(times, energy=[100 * (time - times[0]) for time in times])
        Trace(made_up.job(processes=[made_up.process(rank)], samples=rows)).save(
            tmp_path / f"{rank}.pnx"
        )
    (gpu,) = summarize(reader.Recording([tmp_path])).tables["devices"]
    assert (gpu["energy_j"], gpu["energy_covered_ns"]) == (300, 3 * 10**9)


def test_work_in_a_window_keeps_the_range_that_launched_it_earlier(tmp_path):
    ranges = [made_up.span(0, 20, id=1, name_id=1), made_up.span(5, 10, id=2, parent=1, name_id=2)]
    kernels = [made_up.kernel(500, 30, range_id=2, launch_ns=EPOCH + 7)]
    Trace(made_up.job(ranges=ranges, kernels=kernels)).save(tmp_path / "saved.pnx")
    t = pynvmlx.load(tmp_path / "saved.pnx", start=400e-9)
    assert t.summary("range")[["name", "count", "total_ns"]].tolist() == [
        ("b", 0, 30),
        ("c", 0, 30),
    ]
    assert t.busy(hz=1)["busy"].tolist() == [5]


def test_files_of_several_ranks_load_as_one_job_with_each_gpu_once(tmp_path):
    """The second rank sees the GPUs in another order, and samples one of them too."""
    for rank, order, times in (0, [0, 1], [0, 1, 2]), (1, [1, 0], [1.5, 2.5, 3.5]):
        tables = made_up.job(
            names=["a", "b"][:: 1 - 2 * rank],
            processes=[made_up.process(rank)],
            devices=[made_up.device(number) for number in order],
            kernels=[made_up.kernel(50 - rank)],
            samples=made_up.samples(times, order[0], energy=[0, 10, 30]),
        )
        Trace(tables).save(tmp_path / f"{rank}.pnx")
    t = pynvmlx.load([tmp_path / "1.pnx", str(tmp_path / "0.pnx"), tmp_path])
    assert t.processes["rank"].tolist() == [0, 1]
    uuids = t.devices["uuid"][t.kernels["device"]]
    assert list(zip(names(t), t.kernels["process"], uuids, strict=True)) == [
        ("b", 1, "GPU-1"),
        ("a", 0, "GPU-0"),
    ]
    assert t.devices["uuid"][t.samples["device"]].tolist() == ["GPU-0"] * 5
    assert t.samples["energy"].tolist() == [0, 10, 30, 30, 50]


@pytest.mark.parametrize("is_packed", [False, True], ids=["folder", "exported"])
def test_job_recorded_in_format_1_opens_whole(is_packed, tmp_path):
    """Rank 1 was killed in a hung collective. These files must never change."""
    path = FORMAT_1 / "job"
    if is_packed:
        children.command("export", str(path), "-o", str(path := tmp_path / "job.pnx"))
    t = load(path)
    assert t.processes[["host", "rank", "command", "ended_cleanly"]].tolist() == [
        ("node1", 0, "python train.py", True),
        ("node1", 1, "python train.py", False),
    ]
    assert t.devices[["name", "nvml_index"]].tolist() == [
        ("NVIDIA H100 80GB HBM3", n) for n in (0, 1)
    ]
    nccl = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
    assert collections.Counter(names(t)) == {SPIN: 172, nccl: 22, "f": 2}
    assert np.array_equal(t.kernels["device"], t.kernels["process"])
    shaped = t.kernels[t.kernels["grid_y"] == 2]
    assert np.array_equal(durations(shaped), 10_000 * shaped["grid_x"])
    assert (len(shaped), np.count_nonzero(t.kernels["graph"] >= 0)) == (110, 60)
    assert (t.memcpys["bytes"].tolist(), t.memsets["bytes"].tolist()) == ([4096] * 20, [100] * 20)
    assert (len(t.api), len(t.samples), t.allocations["freed"].tolist()) == (230, 102, [0, 1, 0])
    assert sorted(t.summary("range")[["name", "count", "launches"]].tolist()) == [
        ("epoch é", 2, 230),
        ("step", 20, 230),
    ]
    assert (names(t, "unfinished"), losses(t)) == ([nccl], {"unfinished": 1, "cut_short": 1})
    assert (t._data.job.command, t._data.job.status) == ("python train.py", -9)
    t.save(tmp_path / "again.pnx")
    again = load(tmp_path / "again.pnx")
    assert (contents(again), again.losses) == (contents(t), t.losses)


def test_file_that_is_named_twice_is_exported_once(tmp_path):
    path = FORMAT_1 / "demo-h100.pnx"
    children.command("export", str(path), str(path), "-o", str(tmp_path / "once.pnx"))
    assert contents(load(tmp_path / "once.pnx")) == contents(load(path))


def test_trace_saved_in_format_1_opens_whole():
    t = load(FORMAT_1 / "demo-h100.pnx")
    counts = [len(rows) for rows in (t.kernels, t.memcpys, t.memsets, t.ranges, t.samples)]
    assert counts == [3900, 40, 1, 1990, 1029]
    assert (durations(t.kernels).sum(), t.kernels["start_ns"][-1]) == (
        831_520_473,
        1_798_170_351_906_488_096,
    )
    assert t.samples["power_draw_instant"].max() == 480.793


def test_ranks_recorded_on_an_h100_in_format_1_open_whole():
    """Two ranks under mpirun, which starts CUDA too, with native stacks and PC sampling."""
    t = load(FORMAT_1 / "job-h100")
    assert (t.processes["rank"].tolist(), losses(t)) == ([0, 1, -1], {})
    assert [len(rows) for rows in (t.kernels, t.memsets, t.samples)] == [40, 2, 19]
    assert (durations(t.kernels).sum(), t.pc_samples["count"].sum()) == (32_898_848, 31_911)
    assert t.summary("line")[["line", "count"]].tolist() == [(16, 40), (14, 2)]
    hottest = t.summary("cuda-line")[["line", "count", "reason"]][0]
    assert hottest.tolist() == (6, 31_753, "long_scoreboard")


def test_counters_recorded_on_an_h100_in_format_1_open_whole():
    t = load(FORMAT_1 / "counters-h100")
    assert (len(t.samples), len(t.samples.dtype), losses(t)) == (5341, 12, {})
    means = t.summary()[["sm_occupancy", "dram_read", "nvlink_rx", "sampled_ns"]][0].tolist()
    assert means == pytest.approx((24.188, 644.178e9, np.nan, 12_400_014), rel=1e-5, nan_ok=True)


def test_loading_needs_no_compiled_code(tmp_path):
    package = os.path.dirname(pynvmlx.__file__)
    shutil.copytree(package, tmp_path / "pynvmlx", ignore=shutil.ignore_patterns("*.so*"))
    (tmp_path / "pynvmlx/_base/installed.py").write_text("def hand_over_if_unbuilt(package): pass")
    code = f"""
        warnings.simplefilter("ignore")
        assert pynvmlx.__file__.startswith(os.getcwd())
        from pynvmlx._cli import main
        pynvmlx.load({str(FORMAT_1 / "job")!r}).save("a.pnx")
        assert main(["report", "a.pnx"]) == main(["export", "a.pnx", "-o", "a.pftrace"]) == 0
        """
    assert "spin" in children.run(code, cwd=tmp_path).stdout


def test_save_that_fails_leaves_the_older_file(tmp_path):
    (tmp_path / "saved.pnx").write_text("older")
    code = """
        import resource
        from pynvmlx._cli.demo import recording
        t = recording.load()
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        t.save("saved.pnx")
        """
    assert "File too large: 'saved.pnx'" in children.run(code, cwd=tmp_path, status=1).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("saved.pnx", "older")
    ]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"path": 5}, TypeError, "path must be"),
        ({"path": []}, ValueError, "empty list"),
        ({"path": ""}, ValueError, "path is empty"),
        ({"path": "/no/such.pnx"}, FileNotFoundError, "/no/such.pnx"),
        ({"ranks": "0"}, TypeError, "ranks must be"),
        ({"ranks": [7]}, ValueError, "Its ranks are 0-1"),
        ({"start": -1}, ValueError, "start must be"),
        ({"start": EPOCH}, ValueError, "the recording lasts 4.99"),
        ({"start": 2, "end": 1}, ValueError, "end must be later"),
    ],
)
def test_wrong_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        pynvmlx.load(**{"path": FORMAT_1 / "job"} | arguments)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("out.txt", "has no known suffix"),
        (f"job/{min(os.listdir(FORMAT_1 / 'job'))}", "a part of the recording"),
        ("missing/out.pnx", "missing/out.pnx: No such file or directory"),
        ("folder.pnx", "not a regular file"),
    ],
)
def test_export_to_a_wrong_place_changes_nothing(output, message, tmp_path):
    shutil.copytree(FORMAT_1 / "job", tmp_path / "job")
    (tmp_path / "folder.pnx").mkdir()
    before = {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")}
    errors = children.command("export", "job", "-o", output, status=1, cwd=tmp_path).stderr
    assert message in errors
    assert len(errors.splitlines()) == 1
    assert {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_export_of_a_part_to_one_file(tmp_path):
    job, part = str(FORMAT_1 / "job"), str(tmp_path / "part.pnx")
    children.command("export", job, "-o", part, "--ranks", "1", "--start", "0.002", "--end", "2")
    assert contents(load(part)) == contents(load(job, ranks=1, start=0.002, end=2))
    notes = " ".join(load(part)._data.notes)
    assert "ranks were chosen: 1." in notes
    assert "chosen: 0.002 s to 2 s." in notes
    assert "are not recorded: 7-8." in " ".join(load(job, ranks=[1, 7, 8])._data.notes)


@pytest.mark.parametrize("words", [["report", "--json"], ["export", "-o", "job.pftrace"]])
def test_progress_shows_on_a_terminal_and_not_among_the_results(words, tmp_path):
    words = [*jobs.PYNVMLX, *words, FORMAT_1 / "job"]
    screen, terminal = os.openpty()
    shown = jobs.run(words, tmp_path, popen={"stderr": terminal}, TERM="xterm")
    os.close(terminal)
    assert b"Reading " in os.read(screen, 65536)
    os.close(screen)
    plain = jobs.run(words, tmp_path)
    assert (shown.stdout, "Reading " in plain.stderr) == (plain.stdout, False)


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [(1, 2.5, [(1, None, 71), (2, 30, 72), (3, 40, None)]), (1.2, 1.4, [(2, 30, None)])],
)
def test_chosen_time_has_the_counters_readings_that_overlap_it(start, end, expected, tmp_path):
    samples = made_up.samples(range(5), sm_active=[10, 20, 30, 40, 50], power_draw=range(70, 75))
    process = made_up.process(end_ns=made_up.EPOCH + 4 * 10**9)
    pynvmlx.Trace(made_up.job(processes=[process], samples=samples)).save(tmp_path / "run.pnx")
    rows = pynvmlx.load(tmp_path / "run.pnx", start=start, end=end).samples.tolist()
    assert [
        ((time - made_up.EPOCH) // 10**9, *(None if np.isnan(value) else value for value in values))
        for time, _, *values in rows
    ] == expected


def test_recording_in_parts_of_format_1_opens_whole():
    t = pynvmlx.load(FORMAT_1 / "captures")
    assert (t.intervals["capture"].tolist(), any(t.losses.values())) == ([1, 2], False)
    assert t.collectives["sequence"].tolist() == [1, 2, 4, 5, 6]
    assert t.collectives["range_id"].tolist() == t.kernels["range_id"].tolist()
    assert len(pynvmlx.load(FORMAT_1 / "captures", capture=2).kernels) == 3
