"""An export that a user has edited, or that is damaged, reads as what it has become."""

import contextlib
import json
import random
import sqlite3

import pytest
from support import exports, made_up
from support.exports import load, rows_of

from pynvmlx import FormatError
from pynvmlx._formats import attachment


@pytest.fixture
def job():
    stacks = "main:1 > f:12", "main:2"
    kernels = [made_up.kernel(100 * n, name_id=n, stack=stack) for n, stack in enumerate(stacks)]
    return made_up.stacked_job(kernels=kernels, api=[made_up.span(0, 5, name_id=2, thread=100)])


def execute(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def names(path):
    return [name for name, *_ in rows_of(load(path), "kernels")]


def test_rows_that_were_deleted_or_renamed_in_sqlite(job, tmp_path):
    exports.export(job, path := tmp_path / "run.sqlite")
    execute(path, "DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL WHERE start = 0")
    execute(path, "UPDATE StringIds SET value = 'new' WHERE value = 'b'")
    assert names(path) == ["new"]
    assert load(path).summary("line")[["line", "count"]].tolist() == [(2, 1)]


def test_row_of_no_process_is_counted(job, tmp_path):
    exports.export(job, path := tmp_path / "run.sqlite")
    execute(path, "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET pynvmlx_process = 9 WHERE start = 0")
    assert (names(path), load(path).losses["damaged"]) == (["b"], 1)


def test_events_that_were_deleted_or_renamed_in_json(job, tmp_path):
    exports.export(job, path := tmp_path / "run.json")
    document = json.loads(path.read_text().replace('"name": "b"', '"name": "new"'))
    document["traceEvents"] = [e for e in document["traceEvents"] if e["name"] != "a"]
    path.write_text(json.dumps(document, sort_keys=True, indent=1))
    assert names(path) == ["new"]
    assert load(path).summary("line")[["line", "count"]].tolist() == [(2, 1)]


def test_json_that_is_cut_off_has_its_events_but_no_stacks(job, tmp_path):
    job.rows["api"]["stack_id"] = 1
    exports.export(job, path := tmp_path / "run.json")
    path.write_bytes(path.read_bytes()[:-50])
    back = load(path)
    assert back.api["stack_id"].tolist() == [-1]
    assert (back.kernels["stack_id"].tolist(), back.losses["damaged"]) == ([-1, -1], 1)


def test_json_files_that_a_script_has_merged_keep_their_processes_apart(tmp_path):
    assert exports.command(exports.CUT_JOB, "-o", tmp_path / "run.json") == 0
    first, second = (json.loads(p.read_text()) for p in sorted(tmp_path.glob("run.json/rank-*")))
    first["traceEvents"] += second["traceEvents"]
    (tmp_path / "merged.json").write_text(json.dumps(first))
    pids = load(tmp_path / "merged.json").processes["pid"]
    assert sorted(pids) == sorted(load(exports.CUT_JOB).processes["pid"])


@pytest.mark.parametrize("suffix", [".sqlite", ".json"])
def test_attachment_has_no_source_text(suffix, job, tmp_path):
    assert any(job.rows["frames"]["source"])
    exports.export(job, tmp_path / f"run{suffix}")
    assert load(tmp_path / f"run{suffix}").frames["source"].tolist() == [None] * 3


@pytest.mark.parametrize("seed", range(20))
def test_damaged_attachment_is_counted_or_refused(seed, job, tmp_path):
    exports.export(job, path := tmp_path / "run.sqlite")
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        (data,) = connection.execute(f"SELECT data FROM {attachment.SQLITE_TABLE}").fetchone()
        at = random.Random(seed).randrange(len(data))
        damaged = data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :] * (seed % 2)
        connection.execute(f"UPDATE {attachment.SQLITE_TABLE} SET data = ?", [damaged])
    with contextlib.suppress(FormatError):
        back = load(path)
        assert back.losses["damaged"]
        assert sum(back.summary()["count"]) == len(back.kernels)
        back.findings()
