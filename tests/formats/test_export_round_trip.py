"""What is exported as SQLite or JSON loads as it was."""

import pytest
from support import exports, made_up, other_tools
from support.exports import load, rows_of

import pynvmlx
from pynvmlx._formats.pnx import reader, writer

pytestmark = pytest.mark.parametrize("suffix", [".sqlite", ".json", ".json.gz"])

SHAPE = "grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z"
COLUMNS = {
    "kernels": ("rank", "uuid", "stream", "correlation", "registers", *SHAPE),
    "memcpys": ("rank", "uuid", "stream", "correlation", "bytes"),
    "memsets": ("rank", "uuid", "stream", "correlation", "bytes", "memory_kind"),
    "api": ("rank", "thread", "correlation"),
}


def assert_same_rows(back, original):
    for table, columns in COLUMNS.items():
        assert rows_of(back, table, *columns) == rows_of(original, table, *columns), table


@pytest.mark.parametrize("recording", exports.RECORDINGS, ids=lambda path: path.name)
def test_recording_keeps_its_work_and_calls(recording, suffix, tmp_path):
    assert exports.command(recording, "-o", tmp_path / f"run{suffix}") == 0
    back, original = load(tmp_path / f"run{suffix}"), load(recording)
    assert len(original.kernels) >= 40
    assert_same_rows(back, original)
    kinds = "direction", "src_kind", "dst_kind"
    assert rows_of(back, "memcpys", *kinds) == rows_of(original, "memcpys", *kinds)


@pytest.mark.parametrize("name", ["kineto_alexnet.json.gz", "nsys_fuser_2024.6.sqlite"])
def test_another_tool_s_file_is_converted(name, suffix, tmp_path):
    source = other_tools.public(name)
    assert exports.command(source, "-o", tmp_path / f"run{suffix}") == 0
    back, original = load(tmp_path / f"run{suffix}"), load(source)
    assert len(original.kernels) > 0
    assert_same_rows(back, original)
    assert rows_of(back, "ranges") == rows_of(original, "ranges")


@pytest.mark.parametrize("seed", range(4))
def test_random_job_with_hostile_names(seed, suffix, tmp_path):
    exports.export(tables := exports.random_job(seed), tmp_path / f"run{suffix}")
    back, original = load(tmp_path / f"run{suffix}"), pynvmlx.Trace(tables)
    assert_same_rows(back, original)
    assert rows_of(back, "ranges", "rank", "thread") == rows_of(
        original, "ranges", "rank", "thread"
    )


def test_work_keeps_its_range_and_its_process(suffix, tmp_path):
    assert exports.export(exports.small_job(), tmp_path / f"run{suffix}") == []
    back = pynvmlx.load(tmp_path / f"run{suffix}")
    assert back.summary("range")[["name", "total_ns"]].tolist() == [("step", 250)]
    assert back.kernels["launch_ns"].tolist() == [made_up.EPOCH + 20]
    about = back.processes[["host", "pid", "rank", "command", "start_ns", "end_ns"]].tolist()
    assert about == [("node0", 100, 0, "solver", made_up.EPOCH, made_up.EPOCH + 1000)]


@pytest.mark.parametrize("start", [-500, -2, -1, 0])
def test_kernel_may_start_before_the_recording(start, suffix, tmp_path):
    exports.export(made_up.job(kernels=[made_up.kernel(start, 1)]), tmp_path / f"run{suffix}")
    assert rows_of(load(tmp_path / f"run{suffix}"), "kernels") == [("a", made_up.EPOCH + start, 1)]


def test_lone_surrogate_is_kept_or_escaped(suffix, tmp_path):
    exports.export(made_up.job(["k\udcff"], kernels=[made_up.kernel()]), tmp_path / f"run{suffix}")
    name = r"k\udcff" if suffix == ".sqlite" else "k\udcff"
    assert rows_of(load(tmp_path / f"run{suffix}"), "kernels") == [(name, made_up.EPOCH, 10)]


def test_chosen_rank_and_time(suffix, tmp_path):
    choice = "--ranks", "1", "--start", "0.044", "--end", "0.045"
    assert exports.command(exports.CUT_JOB, "-o", tmp_path / f"part{suffix}", *choice) == 0
    part = load(exports.CUT_JOB, ranks=1, start=0.044, end=0.045)
    assert 0 < len(part.kernels) < 100
    assert (tmp_path / f"part{suffix}").is_file()
    assert_same_rows(load(tmp_path / f"part{suffix}"), part)


def test_job_in_many_batches_has_each_row_once(suffix, tmp_path, monkeypatch):
    original = load(exports.DATA / "format-1/demo-h100.pnx")
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 300)
    monkeypatch.setattr(reader, "_ROWS_IN_A_BATCH", 500)
    original.save(tmp_path / "run.pnx")
    assert len(reader.Recording([tmp_path / "run.pnx"]).cuts([0])) > 5
    assert exports.command(tmp_path / "run.pnx", "-o", tmp_path / f"run{suffix}") == 0
    assert_same_rows(back := load(tmp_path / f"run{suffix}"), original)
    assert rows_of(back, "ranges") == rows_of(original, "ranges")


@pytest.mark.parametrize("processes", [0, 1, 2])
def test_job_with_no_work(processes, suffix, tmp_path):
    tables = made_up.job([], processes=list(map(made_up.process, range(processes))), devices=[])
    assert exports.export(tables, tmp_path / f"run{suffix}") == []
    assert len(pynvmlx.load(tmp_path / f"run{suffix}").kernels) == 0


def test_samples_alone(suffix, tmp_path):
    tables = made_up.job(processes=[], samples=made_up.samples([0, 1], power_draw=[70, 80]))
    assert exports.export(tables, tmp_path / f"run{suffix}") == []
    back = pynvmlx.load(tmp_path / f"run{suffix}")
    assert (back.samples.tolist(), len(back.processes)) == (tables.rows["samples"].tolist(), 0)


def test_process_with_no_rank_gets_that_of_the_file_s_name(suffix, tmp_path):
    tables = made_up.job(processes=[made_up.process(rank=-1)], kernels=[made_up.kernel()])
    exports.export(tables, tmp_path / f"rank3{suffix}")
    assert pynvmlx.load(tmp_path / f"rank3{suffix}").processes["rank"].tolist() == [3]


def test_file_that_was_cut_off_exports_what_can_be_read(suffix, tmp_path, capsys):
    whole = (exports.DATA / "format-1/demo-h100.pnx").read_bytes()
    (tmp_path / "cut.pnx").write_bytes(whole[:-2000])
    assert exports.command(tmp_path / "cut.pnx", "-o", tmp_path / f"run{suffix}") == 0
    assert "being cut off or damaged" in capsys.readouterr().err
    original = load(tmp_path / "cut.pnx")
    assert len(original.kernels) == 3900
    assert_same_rows(load(tmp_path / f"run{suffix}"), original)
