"""The small chunks of a long recording, which are merged for reading and by `export`."""

import collections

import numpy as np
import pytest
from support import children
from support.jobs import load
from support.recordings import chunks_of, contents, random_trace, rewritten

from pynvmlx._formats.pnx import bodies, chunks, columns, merging, reader, writer
from pynvmlx._formats.pnx.merging import Body
from pynvmlx._model.tables import DTYPES, sample_dtype

FORMAT_1 = children.TESTS / "data/format-1"


def decoded(listed, dtype):
    tables = [np.empty(body.rows, dtype) for body in listed]
    for body, rows in zip(listed, tables, strict=True):
        columns.decode(body.data, rows)
    return np.concatenate(tables).tobytes()


def random_bodies(seed, dtype):
    """Each column of each chunk has its own width, and its sums may wrap around."""
    numbers, found = np.random.default_rng(seed), []
    for count in numbers.integers(1, 9, 20).tolist():
        rows = np.empty(count, dtype)
        for name in dtype.names:
            values = numbers.integers(-(2**63), 2**63, count) >> numbers.integers(64)
            rows[name] = values.view(np.float64) if dtype[name].kind == "f" else values
        found.append(Body(columns.encode(rows), count))
    return found


@pytest.mark.parametrize("dtype", [DTYPES["kernels"], sample_dtype(["a", "b"])], ids=range(2))
@pytest.mark.parametrize("seed", range(5))
def test_merged_body_has_the_rows_of_its_chunks(seed, dtype):
    separate = random_bodies(seed, dtype)
    (merged,) = merging.merge(separate)
    assert decoded([merged], dtype) == decoded(separate, dtype)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"registers"', b'"clusters"'),
        (b'"i4"', b'"i8"'),
        (b'"after":"start_ns",', b""),
        (b'"least"', b'"later":1,"least"'),
        (b'"least":', b'"least":' + b"9" * 30 + b',"width":0},{"name":"x","type":"i8","least":'),
        (b'"steps_from"', b'"width"'),
        (b"}]}", b'}],"later":1}'),
        (b'{"columns"', b'{"later":1,"columns"'),
        (b"\n", b"\n?"),
    ],
)
def test_chunks_that_differ_in_their_columns_stay_apart(old, new):
    listed = random_bodies(0, DTYPES["kernels"])
    listed[3] = Body(listed[3].data.replace(old, new, 1), listed[3].rows)
    assert merging.merge(listed) == listed


def test_spaces_between_columns_change_no_row():
    listed = random_bodies(0, dtype := DTYPES["kernels"])
    expected = decoded(listed, dtype)
    listed[3] = Body(listed[3].data.replace(b"},{", b"}, {", 1), listed[3].rows)
    assert decoded(merging.merge(listed), dtype) == expected


@pytest.mark.parametrize("room", [0, 3000, 2**20])
def test_second_pass_gives_the_same_rows_whatever_was_kept(room, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 3)
    monkeypatch.setattr(bodies, "_KEPT_BYTES", room)
    random_trace(1).save(tmp_path / "run.pnx")
    recording = reader.Recording([tmp_path / "run.pnx"])
    first, second = (recording.whole().rows["kernels"].tobytes() for _ in range(2))
    assert first == second != b""


@pytest.mark.parametrize("name", ["job", "job-h100", "captures", "counters-h100"])
def test_export_keeps_everything_in_fewer_chunks(name, tmp_path):
    children.command("export", str(FORMAT_1 / name), "-o", "job.pnx", cwd=tmp_path)
    for selection in {}, {"start": 0.01}:
        before, after = (load(p, **selection) for p in (FORMAT_1 / name, tmp_path / "job.pnx"))
        assert (contents(after), after.losses) == (contents(before), before.losses)
    listed = chunks_of((tmp_path / "job.pnx").read_bytes())
    counts = collections.Counter((chunk.source, chunk.kind) for chunk in listed)
    assert {n for (_, kind), n in counts.items() if kind == "kernels"} == {1}


def test_export_keeps_the_columns_and_chunks_of_a_later_release(tmp_path):
    data = max((path.read_bytes() for path in (FORMAT_1 / "job").iterdir()), key=len)
    data = rewritten(data, lambda _, body: body.replace(b'"registers"', b'"clusters"'))
    unknown = chunks.pack("weather", chunks_of(data)[0].source, b"?", 1)
    (tmp_path / "later.pnx").write_bytes(data + unknown)
    children.command("export", "later.pnx", "-o", "copy.pnx", cwd=tmp_path)
    copy = (tmp_path / "copy.pnx").read_bytes()
    assert unknown in copy
    (kernels,) = (chunk for chunk in chunks_of(copy) if chunk.kind == "kernels")
    with (tmp_path / "copy.pnx").open("rb") as file:
        assert b'"clusters"' in chunks.body(file, kernels)
