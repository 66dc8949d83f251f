"""Files that are cut, damaged, foreign or of a later release."""

import gzip
import json
import os
import pickle
import random
import shutil
import zlib

import numpy as np
import pytest
from support import children
from support.gpu import names
from support.jobs import load, losses
from support.recordings import chunks_of, contents, random_trace, rewritten

import pynvmlx
from pynvmlx import FormatError
from pynvmlx._analysis.summary.job import summarize
from pynvmlx._formats.pnx import chunks, writer
from pynvmlx._model.batches import OF_A_PROCESS, InMemory

JOB = children.TESTS / "data/format-1/job"
_TABLES = (*OF_A_PROCESS, "samples")


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """The bytes of a file of many small chunks."""
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 5)
    random_trace(0).save(tmp_path / "whole.pnx")
    return (tmp_path / "whole.pnx").read_bytes()


@pytest.fixture
def opening(tmp_path):
    def load_bytes(data, name="changed.pnx"):
        (tmp_path / name).write_bytes(data)
        return load(tmp_path / name)

    return load_bytes


def check_indexes(t):
    assert ((t.stacks["parent"] >= -1) & (t.stacks["parent"] < np.arange(len(t.stacks)))).all()
    assert ((t.stacks["frame"] >= 0) & (t.stacks["frame"] < len(t.frames))).all()
    for name in _TABLES:
        rows = getattr(t, name)
        for column, least, size in (
            ("name_id", 0, len(t.names)),
            ("process", 0, len(t.processes)),
            ("device", -1, len(t.devices)),
            ("stack_id", -1, len(t.stacks)),
        ):
            if column in rows.dtype.names:
                assert ((least <= rows[column]) & (rows[column] < size)).all()


@pytest.mark.parametrize("seed", range(24))
def test_damage_costs_only_the_chunks_that_it_touches(seed, saved, opening):
    chance = random.Random(seed)
    at = chance.choice([chance.randrange(8, 100), *chance.sample(range(8, len(saved)), 5)])
    size = chance.choice([1, 3, 70, 900])
    end, put = chance.choice(
        [
            (len(saved), b""),
            (at + size, b""),
            (at, chance.randbytes(size)),
            (at + size, bytes(size)),
            (at + 1, bytes([saved[at] ^ 1 << chance.randrange(8)])),
        ]
    )
    changed = saved[:at] + put + saved[end:]
    spared = [chunk for chunk in chunks_of(saved) if saved[chunk.offset : chunk.end] in changed]
    t = opening(changed)
    check_indexes(t)
    assert (t.losses["damaged"] > 0) == (changed != saved)
    for name in OF_A_PROCESS:
        count, wanted = len(getattr(t, name)), sum(c.rows for c in spared if c.kind == name)
        # The rows of stacks that are lost are summed.
        is_summed = name == "memory_by_stack" and t.losses["damaged"] and 0 < count < wanted
        assert count == wanted or is_summed
    times = ["start_ns", "end_ns", "grid_x"]
    assert set(t.kernels[times].tolist()) <= set(opening(saved).kernels[times].tolist())
    assert summarize(InMemory(t._data)).tables["kernels"]["count"].sum() == len(t.kernels)


def test_metrics_outlive_a_damaged_first_chunk_of_samples(saved, opening):
    first = next(chunk for chunk in chunks_of(saved) if chunk.kind == "samples")
    changed = bytearray(saved)
    changed[first.end - 1] ^= 1
    t, whole = opening(changed), opening(saved, "whole.pnx")
    assert t.samples.dtype == whole.samples.dtype
    assert 0 < len(t.samples) == len(whole.samples) - first.rows
    assert t.losses["damaged"] == 1


def test_file_cut_between_any_two_chunks_says_so(saved, tmp_path):
    for chunk in chunks_of(saved)[::7]:
        (tmp_path / "cut.pnx").write_bytes(saved[: chunk.offset])
        with pytest.warns(pynvmlx.LossWarning) as warned:
            pynvmlx.load(tmp_path / "cut.pnx")
        assert any("cut off or damaged" in str(warning.message) for warning in warned)


def test_recording_of_the_core_opens_wherever_it_is_cut(opening):
    data = max((path.read_bytes() for path in JOB.iterdir()), key=len)
    counts = [len(opening(data[:size]).kernels) for size in range(8, len(data), 61)]
    assert counts == sorted(counts)
    assert (counts[0], counts[-1]) == (0, 103)


def test_lost_names_and_facts_leave_the_rows(opening, tmp_path):
    data = bytearray(max((path.read_bytes() for path in JOB.iterdir()), key=len))
    for chunk in chunks_of(data):
        data[chunk.end - 1] ^= chunk.kind in ("names", "facts")
    t = opening(data)
    assert set(names(t)) == {"(name lost)"}
    assert t.devices["name"][t.kernels["device"]].tolist() == ["unknown GPU"] * 103
    children.command("export", "changed.pnx", "-o", "copy.pnx", cwd=tmp_path)
    assert contents(load(tmp_path / "copy.pnx")) == contents(t)


def test_ruined_file_does_not_keep_a_job_from_opening_and_export_remembers_it(tmp_path):
    job = shutil.copytree(JOB, tmp_path / "job")
    (job / "empty.pnx").touch()
    (job / "zeros.pnx").write_bytes(bytes(5000))
    (job / "._from-a-mac.pnx").write_text("attributes")
    (job / "slurm.out").write_text("a log")
    errors = children.command("export", "job", "-o", "job.pnx", cwd=tmp_path).stderr
    assert "2 of the recording's parts" in errors
    expected = contents(load(JOB))
    expected["names"].append("(name lost)")
    for t in load(job), load(tmp_path / "job.pnx"):
        assert (contents(t), t.losses["damaged"]) == (expected, 2)
        assert "zeros.pnx is cut off or damaged" in t._data.notes[1]


def _mutated(value, chance):
    """The same JSON with one thing in it changed."""
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = _mutated(value[key], chance)
        return value
    numbers = [-1, 0, 3, 9, 2**31, 2**63 - 1, -(2**63), 2**70, 1.5, float("nan")]
    return chance.choice([*numbers, None, True, "", "f8", "device", "file", [], [[]], {}, {"a": 1}])


@pytest.mark.parametrize("seed", range(8))
def test_nonsense_under_valid_checksums_is_read_or_refused(seed, saved, opening):
    chance, outcomes = random.Random(seed), set()
    data = [saved, max((path.read_bytes() for path in JOB.iterdir()), key=len)][seed % 2]
    for _ in range(25):
        kinds = ["facts", "facts", "names", "kernels", "ranges", "samples"]
        kind = chance.choice(kinds + ["frames", "stacks"] * 2 * (data is saved))
        victim = chance.choice([chunk for chunk in chunks_of(data) if chunk.kind == kind])

        def change(chunk, body, victim=victim):
            if chunk != victim:
                return body
            text, newline, rest = body.partition(b"\n")
            return json.dumps(_mutated(json.loads(text), chance)).encode() + newline + rest

        try:
            check_indexes(opening(rewritten(data, change)))
            outcomes.add("read")
        except FormatError as error:
            outcomes.add("refused" if "changed.pnx cannot be read" in str(error) else str(error))
    assert outcomes == {"read", "refused"}


def _with_header_field(data, chunk, at, value):
    header = bytearray(data[chunk.offset : chunk.offset + 64])
    header[at : at + 4] = value.to_bytes(4, "little")
    sealed = header + zlib.crc32(header).to_bytes(4, "little")
    return data[: chunk.offset] + sealed + data[chunk.offset + 68 :]


@pytest.mark.parametrize(
    ("at", "value", "message"),
    [
        (44, 2**32 - 1, "claims 4,294,967,295 rows"),
        (44, 4, "do not add up"),
        (48, 7, "unknown compression"),
        (52, 2**32 - 1, "in 4,294,967,295 bytes"),
        (52, 10, "not of the size that it claims"),
        (56, 2**31, "in 2,147,483,648 bytes"),
    ],
)
def test_chunk_that_claims_a_wrong_size(at, value, message, saved, opening):
    chunk = next(each for each in chunks_of(saved) if (each.kind, each.rows) == ("kernels", 5))
    with pytest.raises(FormatError, match=message):
        opening(_with_header_field(saved, chunk, at, value))


def test_later_version(saved, opening, tmp_path):
    header = saved[:8] + (2).to_bytes(4, "little")
    with pytest.raises(FormatError, match=r"format version 2.*Install a newer"):
        opening(header + zlib.crc32(header).to_bytes(4, "little") + saved[16:])
    os.remove(tmp_path / "whole.pnx")
    assert "format version 2" in children.command("report", str(tmp_path), status=1).stderr


def test_tables_columns_and_facts_of_a_later_release_are_passed_over(saved, opening):
    def change(chunk, body):
        body = body.replace(b'"name":"registers"', b'"name":"clusters"')
        return body.replace(b'"role"', b'"weather":[1],"role"')

    source = chunks_of(saved)[0].source
    t = opening(rewritten(saved, change) + chunks.pack("pc_samples", source, b"?", 1))
    expected = opening(saved)
    expected.kernels["registers"] = expected.unfinished["registers"] = -1
    assert (contents(t), losses(t)) == (contents(expected), {})


def test_losses_of_a_later_release_are_kept_and_its_ways_of_storing_refused(saved, opening):
    t = opening(rewritten(saved, lambda _, body: body.replace(b'"dropped":0', b'"torn":7')))
    assert losses(t) == {"torn": 7}
    for old, new in (b'"after"', b'"times"'), (b'"i4"', b'"u2"'):
        with pytest.raises(FormatError, match="stored in a way that is not known"):
            opening(rewritten(saved, lambda _, body, old=old, new=new: body.replace(old, new, 1)))


def test_names_that_claim_to_begin_far_on(opening):
    with pytest.raises(FormatError, match="names claim to begin at number 67,108,864"):
        opening(chunks.FILE_HEADER + chunks.pack_object("names", 1, {"first": 2**26}))


class _RunsWhenUnpickled:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("name", ["foreign.pnx", "foreign"])
def test_foreign_files(name, saved, opening, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("array.npy", np.array([_RunsWhenUnpickled()]), allow_pickle=True)
    array = (tmp_path / "array.npy").read_bytes()
    pickled = pickle.dumps(_RunsWhenUnpickled())
    for data in b"a,b\n1,2\n", b"\x89PNG\r\n\x1a\n", pickled, array:
        with pytest.raises(FormatError, match=f"{name} cannot be read: it is not a pynvmlx rec"):
            opening(data, name)
    with pytest.raises(FormatError, match="it is a gzip file that is cut off"):
        opening(gzip.compress(saved, 1)[:15], name)
    with pytest.raises(FormatError, match="it is empty"):
        opening(b"", name)
    assert not os.path.exists("unpickled")


def test_huge_foreign_file_pipe_and_empty_folder_are_refused_without_reading_on(tmp_path):
    with pytest.raises(FormatError, match="holds no recording"):
        pynvmlx.load(tmp_path)
    with open(tmp_path / "huge.pnx", "wb") as file:
        file.truncate(2**40)
    os.mkfifo(tmp_path / "pipe.pnx")
    for name, message in ("huge.pnx", "not a pynvmlx recording"), ("pipe.pnx", "not a regular"):
        with pytest.raises(FormatError, match=message):
            pynvmlx.load(tmp_path / name)
