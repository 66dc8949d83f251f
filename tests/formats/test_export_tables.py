"""Parquet and CSV."""

import csv
import re
import sys

import numpy as np
import pytest
from support import children, exports, made_up, recordings
from support.made_up import EPOCH, kernel

import pynvmlx
from pynvmlx._formats.pnx import reader, writer
from pynvmlx._formats.writers.shared import lines
from pynvmlx._model import tables as _tables


@pytest.fixture
def sql(tmp_path, monkeypatch):
    """Asks DuckDB, in the test's folder."""
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    with pytest.importorskip("duckdb").connect() as connection:
        yield lambda query: connection.sql(query).fetchall()


def documented_query():
    page = (children.TESTS.parent / "docs/export.md").read_text("utf-8")
    return re.search(r"^## Parquet\n.*?```sql\n(.*?)```", page, re.DOTALL | re.MULTILINE)[1]


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("recording", exports.RECORDINGS, ids=lambda path: path.name)
def test_documented_query_gives_the_report_s_totals(recording, sql):
    assert exports.command(recording, "-o", "run.parquet") == 0
    ours = [(k["name"], k["count"], k["total_ns"]) for k in exports.kernel_rows(recording)]
    found = sql(documented_query())
    assert sorted(found) == sorted(ours)
    assert [total for *_, total in found] == [total for *_, total in ours]


def test_parquet_is_a_folder_by_table_and_rank(sql, tmp_path):
    assert exports.command(exports.H100_JOB, "-o", "run.parquet") == 0
    folder = tmp_path / "run.parquet"
    assert {path.name for path in folder.glob("[!.]*")} == {*_tables.DTYPES, "losses", "notes"}
    kernels = sorted(path.relative_to(folder).as_posix() for path in folder.glob("kernels/*/*"))
    assert kernels == ["kernels/rank=0/process-0.parquet", "kernels/rank=1/process-1.parquet"]
    assert sql(
        "select k.rank, p.rank, count(*) from 'run.parquet/kernels/*/*.parquet' k "
        "join 'run.parquet/processes/*.parquet' p using (process) group by all order by all"
    ) == [(0, 0, 20), (1, 1, 20)]


def test_pandas_reads_a_table_s_folder(sql, tmp_path):
    pandas = pytest.importorskip("pandas")
    assert exports.command(exports.H100_JOB, "-o", "run.parquet") == 0
    frame = pandas.read_parquet("run.parquet/kernels")
    assert (len(frame), frame["duration_ns"].sum(), set(frame["rank"])) == (40, 32_898_848, {0, 1})


@pytest.mark.parametrize("seed", range(4))
def test_parquet_keeps_every_number_of_every_table(seed, sql):
    tables = recordings.random_trace(seed)._data
    assert exports.export(tables, "run.parquet") == []
    for table, rows in tables.rows.items():
        special = "name_id", "reason_id", *_tables.LABELS
        columns = [c for c in rows.dtype.names if rows.dtype[c].kind == "i" and c not in special]
        listed = ", ".join(f'coalesce("{column}", -1)' for column in columns)
        found = sql(f"select {listed} from 'run.parquet/{table}/**/*.parquet'")
        assert sorted(found) == sorted(rows[columns].tolist()), table
    assert sql("select * from 'run.parquet/notes/*.parquet'") == [("A note.",)]
    assert sql("select count from 'run.parquet/losses/*.parquet' where kind = 'dropped'") == [
        (seed,)
    ]


def test_parquet_has_exact_names_words_and_nulls(sql):
    names = [*exports.HOSTILE_NAMES, "\udcff"]
    tables = made_up.job(
        names,
        processes=[made_up.process(rank=-1)],
        kernels=[kernel(n, name_id=n) for n in range(len(names))],
        memcpys=[made_up.span(0, 5, direction=2, dst_kind=99)],
        ranges=[made_up.span(0, 0, name_id=6, end_ns=-1)],
        samples=made_up.samples([0, 1, 2], power_draw=[70.5, np.nan, -1]),
    )
    exports.export(tables, "run.parquet")

    def select(columns, table):
        return sql(f"select {columns} from 'run.parquet/{table}/**/*.parquet'")

    assert select("name", "kernels") == [(name,) for name in (*names[:-1], r"\udcff")]
    assert select("direction, dst_kind, bytes, duration_ns, rank", "memcpys") == [
        ("device_to_host", None, None, 5, -1)
    ]
    assert select("start_ns, end_ns, duration_ns", "ranges") == [(EPOCH, None, None)]
    assert select("power_draw", "samples") == [(70.5,), (None,), (-1,)]


@pytest.mark.parametrize("samples", [0, 3], ids=["empty", "samples alone"])
def test_parquet_of_no_kernels_can_be_queried(samples, sql):
    rows = made_up.samples(range(samples), power_draw=70)
    exports.export(made_up.job([], processes=[], samples=rows), "run.parquet")
    assert sql(documented_query()) == []
    assert sql("select count(power_draw) from 'run.parquet/samples/*.parquet'") == [(samples,)]


def test_tables_in_many_batches_have_each_row_once(sql, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 300)
    monkeypatch.setattr(reader, "_ROWS_IN_A_BATCH", 500)
    exports.load(exports.DATA / "format-1/demo-h100.pnx").save("run.pnx")
    for output in "run.parquet", "run.csv":
        assert exports.command("run.pnx", "-o", output) == 0
    for source in "run.parquet/kernels/*/*.parquet", "run.csv":
        assert sql(f"select count(*), sum(duration_ns) from '{source}'") == [(3900, 831_520_473)]
    groups = sql("select num_row_groups from parquet_file_metadata('run.parquet/kernels/*/*')")
    assert groups[0][0] > 5


@pytest.mark.parametrize("flags", [[], ["--no-source"]])
def test_source_lines_can_be_left_out(flags, sql):
    pynvmlx.Trace(made_up.stacked_job(kernels=[kernel(stack="main:12")])).save("run.pnx")
    assert exports.command("run.pnx", "-o", "run.parquet", *flags) == 0
    assert exports.command("run.pnx", "-o", "frames.csv", "--table", "frames", *flags) == 0
    for source in "run.parquet/frames/*.parquet", "frames.csv":
        assert sql(f"select line, source from '{source}'") == [(12, None if flags else "do(12)")]


def test_missing_pyarrow_is_told_before_the_recording_is_read(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "pynvmlx._formats.writers.parquet", raising=False)
    message = "Exporting Parquet needs pyarrow: pip install pyarrow"
    assert exports.command(tmp_path / "absent", "-o", tmp_path / "run.parquet") == 1
    assert capsys.readouterr().err == f"pynvmlx: {message}\n"
    with pytest.raises(ImportError, match=message):
        exports.export(made_up.job(), tmp_path / "run.parquet")
    assert list(tmp_path.iterdir()) == []


def test_csv_text(tmp_path):
    assert exports.export(exports.small_job(), tmp_path / "copies.csv", table="memcpys") == []
    assert (tmp_path / "copies.csv").read_bytes().decode() == (
        "start_ns,end_ns,launch_ns,correlation,range_id,process,thread,device,stream,graph,"
        "stack_id,bytes,direction,src_kind,dst_kind,src_device,dst_device,duration_ns,rank\n"
        f"{EPOCH + 400},{EPOCH + 528},,6,,0,101,0,7,,,4096,host_to_device,pinned,device,,,128,0\n"
    )


def test_csv_of_samples_has_exact_values_and_empty_cells(tmp_path):
    rows = made_up.samples([0, 1], power_draw=[0.1 + 0.2, np.nan], energy=[-1, 2.0**60])
    exports.export(made_up.job(samples=rows), tmp_path / "samples.csv", table="samples")
    assert (tmp_path / "samples.csv").read_text().splitlines() == [
        "time_ns,device,power_draw,energy",
        f"{EPOCH},0,0.30000000000000004,-1.0",
        f"{EPOCH + 10**9},0,,1.152921504606847e+18",
    ]


def test_no_text_is_a_formula_or_leaves_its_cell(tmp_path):
    cells = {
        **{name: f"'{name}" for name in ("=1+1", "+1", "-1", "@SUM(A1)", " =1", '=f("a",1)')},
        "\t=1": r"\t=1",
        "a\r\n=1": r"a\r\n=1",
        "\x1b[2J\0\udcff": r"\x1b[2J\x00\udcff",
        **{name: name for name in ('a,"b",=1', "100%s %b", "核", "")},
    }
    tables = made_up.job(
        list(cells),
        processes=[made_up.process(command="=cmd()", host="@host")],
        kernels=[kernel(n, name_id=n) for n in range(len(cells))],
        samples=made_up.samples([0], **{"=metric name": 1}),
    )
    for table in "kernels", "processes", "samples":
        exports.export(tables, tmp_path / f"{table}.csv", table=table)
    assert [row["name"] for row in read_csv(tmp_path / "kernels.csv")] == list(cells.values())
    (process,) = read_csv(tmp_path / "processes.csv")
    assert (process["command"], process["host"]) == ("'=cmd()", "'@host")
    assert list(read_csv(tmp_path / "samples.csv")[0]) == ["time_ns", "device", "'=metric name"]


@pytest.mark.parametrize("table", _tables.DTYPES)
def test_csv_of_any_table_keeps_its_numbers(table, tmp_path):
    tables = recordings.random_trace(5)._data
    tables.rows["intervals"] = made_up.table("intervals", [made_up.span(10, 500, capture=3)])
    exports.export(tables, tmp_path / "table.csv", table=table)
    found, rows = read_csv(tmp_path / "table.csv"), tables.rows[table]
    columns = [c for c in rows.dtype.names if rows.dtype[c].kind == "i"]
    columns = [c for c in columns if c in found[0] and c not in _tables.LABELS]
    numbers = [tuple(int(row[column] or -1) for column in columns) for row in found]
    assert sorted(numbers) == sorted(rows[columns].tolist())


def test_csv_of_an_empty_table_is_a_header_and_says_so(tmp_path):
    path = tmp_path / "calls.csv"
    assert exports.export(made_up.job(), path, table="api") == [
        f"The table 'api' has no rows, so {path} has only a header."
    ]
    header = "name,start_ns,end_ns,correlation,process,thread,status,stack_id,duration_ns,rank\n"
    assert path.read_text() == header


@pytest.mark.parametrize("digits", range(1, 20))
def test_numbers_are_spelled_as_python_spells_them(digits):
    top = min(10**digits, 2**63 - 1)
    values = [0, 1, -1, top, top - 1, -top, top // 10, *([-(2**63)] * (digits == 19))]
    values += np.random.default_rng(digits).integers(-top, top, 50).tolist()
    parts = [*lines.number(np.array(values)), b" ", *lines.number(np.array(values), 3), b"\n"]
    assert lines.join(parts, len(values)).decode().splitlines() == [
        f"{value} {'-' * (value < 0)}{abs(value) // 1000}.{abs(value) % 1000:03}"
        for value in values
    ]
