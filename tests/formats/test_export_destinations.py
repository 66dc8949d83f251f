"""Where an export goes: it replaces only what it may, and only once it is complete."""

import errno
import importlib.util
import os
import shutil
import sqlite3
import stat
import tempfile
from pathlib import Path

import pytest
from support import children, exports, made_up, other_tools, pages
from support.exports import H100_JOB, snapshot

import pynvmlx
from pynvmlx._cli import main
from pynvmlx._formats.pnx.reader import Recording

DEMO = exports.DATA / "format-1/demo-h100.pnx"
FOLDERS = "run.json", "run.json.gz", "run.parquet"
OUTPUTS = "run.sqlite", "run.csv", "run.html", *FOLDERS


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "parquet" in request.node.name:
        pytest.importorskip("pyarrow")


@pytest.mark.parametrize("recording", [DEMO, exports.CUT_JOB], ids=["one process", "two"])
@pytest.mark.parametrize("output", OUTPUTS)
def test_full_disk_leaves_the_older_export(output, recording, tmp_path):
    assert exports.command(recording, "-o", output, "--end", "0.003") == 0
    before = snapshot(tmp_path)
    code = f"""
        import resource
        from pynvmlx._cli import main
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        sys.exit(main(["export", {str(recording)!r}, "-o", {output!r}]))
        """
    said = children.run(code, cwd=tmp_path, status=1).stderr.splitlines()[-1]
    reason = " could not be written" if output == "run.sqlite" else ": File too large"
    assert said.startswith(f"pynvmlx: {output}{reason}")
    assert snapshot(tmp_path) == before


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize("output", [*OUTPUTS, "run.pnx"])
def test_message_names_the_full_folder(output, number, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(os, "fsync", failing(number))
    assert exports.command(H100_JOB, "-o", output) == 1
    assert f"pynvmlx: {tmp_path}: This folder is full" in capsys.readouterr().err


def test_message_names_the_folder_that_sqlite_finds_full(tmp_path, monkeypatch, capsys):
    def small(*arguments, connect=sqlite3.connect, **options):
        (connection := connect(*arguments, **options)).execute("PRAGMA max_page_count = 20")
        return connection

    monkeypatch.setattr(sqlite3, "connect", small)
    assert exports.command(DEMO, "-o", "run.sqlite") == 1
    assert f"pynvmlx: {tmp_path}: This folder is full" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["a.sqlite", "a.sqlite.gz", "a.pnx.gz", "a.json"])
def test_message_names_the_full_temporary_folder(source, tmp_path, monkeypatch, capsys):
    plain = source.removesuffix(".gz")
    assert exports.command(H100_JOB, "-o", plain) == 0
    if source != plain:
        other_tools.gzipped(plain)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def opening(path, mode="r", *more, original=Path.open, **options):
        is_full = scratch in path.parents and mode != "rb"
        return (failing(errno.ENOSPC) if is_full else original)(path, mode, *more, **options)

    monkeypatch.setattr(Path, "open", opening)
    assert exports.command(source, "-o", "run.csv") == 1
    said = capsys.readouterr().err
    assert f"pynvmlx: {scratch}: This temporary folder is full" in said
    assert "TMPDIR" in said


@pytest.mark.parametrize("is_new", [False, True], ids=["older", "new"])
@pytest.mark.parametrize("output", OUTPUTS)
def test_interrupted_export_leaves_nothing_half_written(output, is_new, tmp_path, monkeypatch):
    assert is_new or exports.command(exports.CUT_JOB, "-o", output) == 0
    before, of_process = snapshot(tmp_path), Recording.of_process

    def interrupted(recording, process, *window):
        if process == 1:
            raise KeyboardInterrupt
        return of_process(recording, process, *window)

    monkeypatch.setattr(Recording, "of_process", interrupted)
    assert exports.command(H100_JOB, "-o", output) == 130
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("output", ["run.sqlite", "run.json"])
def test_terminated_export_leaves_nothing(output, tmp_path):
    code = f"""
        import signal
        from pynvmlx._cli import main
        from pynvmlx._formats.pnx.reader import Recording
        Recording.of_process = lambda *_: signal.raise_signal(signal.SIGTERM)
        main(["export", {str(H100_JOB)!r}, "-o", {output!r}])
        """
    children.run(code, cwd=tmp_path, status=143)
    assert snapshot(tmp_path) == {}


def test_older_folder_comes_back_if_the_new_one_cannot_take_its_place(
    tmp_path, monkeypatch, capsys
):
    assert exports.command(H100_JOB, "-o", "run.json") == 0
    before, rename, calls = snapshot(tmp_path), type(tmp_path).rename, []

    def failing_once(source, target):
        calls.append(source)
        if len(calls) == 2:
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(source))
        return rename(source, target)

    monkeypatch.setattr(type(tmp_path), "rename", failing_once)
    assert exports.command(exports.CUT_JOB, "-o", "run.json") == 1
    assert capsys.readouterr().err.endswith("pynvmlx: run.json: Input/output error\n")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("output", FOLDERS)
def test_earlier_export_is_replaced_whole(output, tmp_path):
    (tmp_path / output).mkdir(0o750)
    for count in 5, 2:
        processes = list(map(made_up.process, range(count)))
        kernels = [made_up.kernel(process=number) for number in range(count)]
        exports.export(made_up.job(processes=processes, kernels=kernels), output)
    own = "kernels/*" if output == "run.parquet" else "rank*"
    assert sorted(path.name[5] for path in (tmp_path / output).glob(own)) == ["0", "1"]
    assert (os.listdir(), stat.S_IMODE(os.stat(output).st_mode)) == ([output], 0o750)


def a_user_s_folder(folder):
    shutil.rmtree(folder)
    folder.mkdir()
    (folder / "rank-0.json").write_text("{}")


def a_user_s_file(folder):
    shutil.rmtree(folder)
    folder.write_text("mine")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (a_user_s_folder, "holds 'rank-0.json', which pynvmlx did not export"),
        (a_user_s_file, "is a file, and this export is a folder"),
        (lambda folder: (folder / ".notes").touch(), "holds '.notes'"),
        (lambda folder: (folder / "plots").mkdir(), "holds 'plots'"),
        (lambda folder: (folder / "link").symlink_to(folder.parent), "holds 'link'"),
        (lambda folder: max(folder.rglob("*.*")).write_text("edited"), "has changed since"),
        (lambda folder: (folder / ".pynvmlx-export").write_text("[1"), "is not replaced"),
    ],
    ids=["folder", "file", "hidden file", "subfolder", "link", "edited", "damaged list"],
)
@pytest.mark.parametrize("output", ["run.json", "run.parquet"])
def test_what_is_the_user_s_is_never_destroyed(output, change, message, tmp_path, capsys):
    assert exports.command(H100_JOB, "-o", output) == 0
    change(tmp_path / output)
    before, _ = snapshot(tmp_path), capsys.readouterr()
    assert exports.command(H100_JOB, "-o", output) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert snapshot(tmp_path) == before


def test_file_that_arrives_during_the_export_is_kept(tmp_path, monkeypatch):
    assert exports.command(H100_JOB, "-o", "run.json") == 0
    before, of_process = snapshot(tmp_path), Recording.of_process

    def arriving(*arguments):
        (tmp_path / "run.json/notes.txt").write_text("mine")
        return of_process(*arguments)

    monkeypatch.setattr(Recording, "of_process", arriving)
    assert exports.command(exports.CUT_JOB, "-o", "run.json") == 1
    assert snapshot(tmp_path) == before | {tmp_path / "run.json/notes.txt": b"mine"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("one.sqlite -o one.sqlite", "is a part of the recording that is read"),
        ("two.json -o two.json", "holds the recording that is read"),
        ("one.sqlite -o two.json", "is not a regular file"),
        ("two.json -o missing/run.json", "missing/run.json: No such file or directory"),
        ("two.json -o missing/run.sqlite", "missing/run.sqlite: No such file or directory"),
        ("two.json -o run.csv --table kernel", "Did you mean 'kernels'?"),
        ("two.json -o run.html --table api", "A table is chosen only for a .csv"),
    ],
)
def test_wrong_request_changes_nothing(words, message, tmp_path, capsys):
    assert (
        exports.command(DEMO, "-o", "one.sqlite")
        == exports.command(H100_JOB, "-o", "two.json")
        == 0
    )
    before, _ = snapshot(tmp_path), capsys.readouterr()
    assert exports.command(*words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("output", ["run.sqlite", "run.json"])
def test_link_is_followed(output, tmp_path):
    (tmp_path / output).symlink_to("real")
    assert exports.command(H100_JOB, "-o", output) == 0
    assert (tmp_path / output).is_symlink()
    assert len(pynvmlx.load("real").kernels) == 40


def test_command_writes_the_page_of_report(tmp_path):
    assert exports.command(H100_JOB, "-o", "a.html", "--ranks", "1") == 0
    assert main(["report", str(H100_JOB), "--html", "b.html", "--ranks", "1"]) == 0
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


def test_trace_writes_the_page_and_warns_of_its_losses(tmp_path):
    tables = exports.small_job()
    tables.losses["dropped"] = 3
    (said,) = exports.export(tables, "solver.html")
    assert said.startswith("3 records were dropped")
    data = pages.data_of((tmp_path / "solver.html").read_bytes())
    events = [event for _, lane in pages.lanes_of(data) for event in lane]
    lengths = [e["end"] - e["start"] for e in events if e["name"] == "void ns::add<float>(float*)"]
    assert (data["title"], lengths) == ("solver", [250])


def test_no_compiled_code_is_needed(tmp_path):
    outputs = [o for o in OUTPUTS if o != "run.parquet" or importlib.util.find_spec("pyarrow")]
    code = f"""
        sys.modules["pynvmlx._native"] = None
        from pynvmlx._cli import main
        for output in {outputs!r}:
            assert main(["export", {str(H100_JOB)!r}, "-o", output]) == 0
        loaded = [m for name, m in sys.modules.items() if name.startswith("pynvmlx") and m]
        assert [m for m in loaded if not m.__file__.endswith(".py")] == []
        """
    children.run(code, cwd=tmp_path)
    assert sorted(os.listdir(tmp_path)) == sorted(outputs)
