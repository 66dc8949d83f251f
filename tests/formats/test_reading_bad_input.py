"""Files that cannot be read get one message, which says what they are and what to do."""

import contextlib
import gzip
import io
import lzma
import random
import warnings
import zipfile

import pytest
from support.other_tools import (
    PROFILES,
    database,
    event,
    gzipped,
    kineto,
    kineto_kernel,
    nsys,
    report,
)

import pynvmlx
from pynvmlx import FormatError
from pynvmlx._cli import main
from pynvmlx._formats.readers.chrome import stream
from pynvmlx._formats.readers.shared import nesting, profile, unpacking
from pynvmlx._formats.readers.smi import sheet

HEADER = b"index, power.draw [W]\n"
AT = b"2025/01/02 03:04:00.000"


def zipped(name):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(name, "")
    return packed.getvalue()


@pytest.fixture
def refusal(tmp_path, capsys):
    """The message, which is the same from `load` and from the command."""

    def of(content, name="file"):
        path = tmp_path / name
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            content(path)
        with pytest.raises(FormatError) as caught:
            pynvmlx.load(path)
        message = " ".join(str(caught.value).split())
        assert message.startswith(f"{path} cannot be read: ")
        assert report(capsys, path, status=1) == f"pynvmlx: {message}"
        return message

    return of


NEAR_MISSES = [
    ("run.nsys-rep", b"NVIDIA Tegra Profiler Report 2024\0", "nsys export --type sqlite run.nsys"),
    ("later.nsys-rep", b"\x01\0\x02", "Nsight Systems, whose format is closed"),
    ("run.nvvp", b'<?xml version="1.0"?>\n<session/>', "holds no data. Give the SQLite file"),
    ("empty.sqlite", b"", "it is empty. Whatever wrote it"),
    ("blank.csv", b"\xef\xbb\xbf \r\n", "it is empty"),
    ("run.ncu-rep", b"NVR\0\1", "ncu --import run.ncu-rep"),
    ("a.xplane.pb", b"\n\x90\x01\x12\x09/host:CPU", "Give the .trace.json.gz beside it"),
    ("samples.csv", b"time_ns,device,memory_used\n1,0,5\n", "a table of pynvmlx as CSV"),
    ("log.xlsx", zipped("xl/workbook.xml"), "Save the sheet as CSV"),
    ("job.zip", zipped("run.sqlite"), "an archive. Unpack it first"),
    ("log.csv.xz", lzma.compress(HEADER), "an archive. Unpack it first"),
    ("log.csv", HEADER.decode().encode("utf-16"), "Save it as UTF-8"),
    ("table.txt", b"Sat Mar 14\n+---+\n| NVIDIA-SMI 580.178 |\n", "--query-gpu=timestamp"),
    ("dmon.txt", b"# gpu    pwr\n# Idx      W\n    0     70\n", "--query-gpu=timestamp"),
    ("lfs.sqlite", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ("fenced.json", b'```json\n{"traceEvents": [' + b" " * 2**16 + b"]}\n```", "Markdown fence"),
    ("line.json", b'// a trace\n// of mine\n[\n {"ph": "X"}]', "JSON after a comment"),
    ("block.json", b'/* a trace */ {"traceEvents": []}', "JSON after a comment"),
    ("package.json", b'{"name": "x"}', "JSON, but not a pynvmlx recording, nor a trace"),
    ("chrome.json", b'{"traceEvents": [{"ph": "X", "name": "Paint"}]}', "JSON, but not"),
    ("prices.csv", b"item,price\ntea,3\n", "text with no header of nvidia-smi's"),
    ("cut.json", b'{"schemaVersion": 1, "traceEv', "cut off before any event"),
    ("two.json", b'{"traceEvents": []}\n{"traceEvents": []}', "as a file of its own"),
    ("broken.json", b'{"traceEvents": [\n[oops]' + b" " * 99 + b"]}", "damaged in line 2"),
    ("renamed.csv", b"timestamp, utilization\n" + AT + b", 10 %\n", "not know: 'utilization'. If"),
    ("mostly.csv", b"Zeit;GPU;power.draw\n" + AT + b";0;70\n", "not know: 'Zeit', 'GPU'. If"),
    ("loss.csv", b"step,loss\n1,2.5\n2,2.1\n", "does not know: 'step', 'loss'. If it is a log"),
    ("gpus.csv", b"name, driver_version\nNVIDIA H100, 580.1\n", "nvidia-smi that has no metric"),
    ("apps.csv", b"pid, process_name\n11, a\n", "list of processes"),
    ("accounted.csv", b"pid, max_memory_usage [MiB]\n11, 5\n", "list of processes"),
    ("sum.csv", b"Time(%),Time,Calls,Avg,Min,Max,Name\n100%,3ms,3,1,1,1,f\n", "nvprof printed"),
    ("sum.txt", b"==7== Profiling result:\n   Type  Time(%)  Time  Calls\n", "nvprof printed"),
    ("trace.csv", b'==7== NVPROF\n"Start","Duration","Grid X"\n1,2,3\n', "nvprof printed"),
    ("kern_sum.csv", b"Time (%),Total Time (ns),Instances\n1,2,3\n", "`nsys stats` printed"),
    ("gpu_trace.csv", b"Start (ns),Duration (ns),CorrId\n1,2,3\n", "`nsys stats` printed"),
    ("ncu.csv", b'==PROF== Connected\n"ID","Process ID","Process Name"\n', "Nsight Compute's"),
    ("averages.txt", b"-----  ----\n   Name    Self CPU %\n", "torch.profiler printed"),
]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzipped"])
@pytest.mark.parametrize(("name", "content", "said"), NEAR_MISSES, ids=[n for n, *_ in NEAR_MISSES])
def test_message_says_what_the_file_is(name, content, said, pack, refusal):
    assert said in refusal(pack(content), name)


def test_unrelated_database(refusal):
    message = refusal(lambda path: database(path, {"users": [{"name": "x"}]}))
    assert "an SQLite database, but with no tables of nvprof or Nsight Systems. Give a" in message


def test_export_of_nsight_systems_with_no_cuda(refusal):
    message = refusal(lambda path: nsys(path, KERNEL=None, RUNTIME=None))
    assert "an export of Nsight Systems with no CUDA activity" in message


def test_folder_of_reports_that_were_not_exported(tmp_path):
    (tmp_path / "rank0.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report\0")
    with pytest.raises(FormatError, match=r"holds no recording.*nsys export"):
        pynvmlx.load(tmp_path)


def test_database_that_is_cut_off(tmp_path, refusal):
    whole = nsys(tmp_path / "whole").read_bytes()
    assert f"cut off, with 5,000 of its {len(whole):,} bytes" in refusal(whole[:5000])
    assert "cut off, with only 20 bytes" in refusal(whole[:20])


def test_table_that_lacks_its_times(refusal):
    message = refusal(lambda path: nsys(path, KERNEL=[{"start": 1, "demangledName": 1}]))
    assert "CUPTI_ACTIVITY_KIND_KERNEL has no column 'end'" in message


def test_view_in_place_of_a_table_is_not_run(refusal):
    endless = "WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start FROM n) SELECT * FROM n"
    script = f"CREATE VIEW CUPTI_ACTIVITY_KIND_KERNEL AS {endless}"
    assert "is a view or a virtual table" in refusal(lambda path: nsys(path, script, KERNEL=None))


def test_gzip_that_is_cut_off_damaged_or_doubled(tmp_path, refusal):
    whole = gzipped(kineto(tmp_path / "whole")).read_bytes()
    assert "gzip file that is cut off" in refusal(whole[:-20])
    assert "damaged gzip file" in refusal(whole[:-8] + bytes(8))
    assert "gzipped twice" in refusal(gzip.compress(whole))


@pytest.mark.parametrize(
    ("head", "filler"),
    [(b"[", b" "), (b"[", b"{},"), (HEADER, b"0, 1\n"), (b"SQLite format 3\0", b"\0")],
    ids=["spaces", "events", "rows", "database"],
)
def test_gzip_bomb_is_refused_before_it_is_parsed(head, filler, refusal, monkeypatch):
    monkeypatch.delattr(stream.Document, "peek")
    monkeypatch.delattr(sheet.Sheet, "_take")
    bomb = gzip.compress(head) + gzip.compress(filler * (2**24 // len(filler))) * 100
    assert f"more than {unpacking.MAX_RATIO} times its size" in refusal(bomb)


@pytest.mark.parametrize("head", [b"", b'{"traceEvents": [{"args": ', b'{"other": '])
def test_json_that_is_nested_too_deeply(head, refusal):
    assert "nested too deeply" in refusal(head + b"[" * 2_000_000)


def test_json_value_that_is_too_long(refusal):
    text = b'{"traceEvents": [{"name": "' + b"x" * (2 * stream.MAX_VALUE_LENGTH + 2**20)
    assert "is longer than 16,777,216 characters" in refusal(text)


def test_log_past_its_limits(refusal):
    assert "line 2 is longer than 65,536" in refusal(HEADER + b"1" * (sheet.MAX_LINE_LENGTH + 1))
    wide = ", ".join(f"clocks.of{n}" for n in range(sheet.MAX_COLUMNS + 1)).encode()
    assert "more than 512 columns" in refusal(wide)
    assert "no header" in refusal(b"title\n" * (sheet.MAX_TITLE_LINES + 1) + HEADER + b"0, 1\n")
    gpus = b"".join(b"%d, 1\n" % index for index in range(profile.MAX_GPUS + 1))
    assert "more than 1,024 GPUs" in refusal(HEADER + gpus)


def test_too_many_processes(refusal, monkeypatch):
    monkeypatch.setattr(profile, "MAX_PROCESSES", 3)
    events = [event("cpu_op", "op", 1, 2, pid) for pid in range(4)]
    assert "more than 3 processes" in refusal(lambda path: kineto(path, events))


def test_ranges_past_the_deepest_become_siblings(tmp_path, capsys):
    count = nesting.MAX_DEPTH + 11
    events = [event("cpu_op", "op", n, 10_000 - n) for n in range(count)]
    path = kineto(tmp_path / "run.json", [*events, kineto_kernel("k", 1, 2)])
    parents = [*range(-1, nesting.MAX_DEPTH), *[nesting.MAX_DEPTH - 1] * 10]
    assert list(pynvmlx.load(path).ranges["parent"]) == parents
    assert "10 ranges or calls are nested more than 256 deep" in report(capsys, path)


def write_log(path):
    rows = "".join(f"2026/03/14 15:09:2{n}.500, {n % 2}, 7{n}.25 W, {n} MiB\n" for n in range(6))
    path.write_text("timestamp, index, power.draw [W], memory.used [MiB]\n" + rows)
    return path


@pytest.mark.parametrize("write", [*PROFILES.values(), write_log], ids=[*PROFILES, "log"])
def test_random_damage_gives_a_report_or_a_message(write, tmp_path):
    whole = (path := write(tmp_path / "file")).read_bytes()
    chance, statuses = random.Random(0), set()
    places = [at for at, byte in enumerate(whole) if byte not in b"\0 "]
    for _ in range(40):
        data = bytearray(whole)
        for at in chance.sample(places, chance.choice([1, 3, 20])):
            data[at] = chance.choice([chance.randrange(256), chance.choice(b'0129-.e,"')])
        path.write_bytes(data)
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore", pynvmlx.LossWarning)
            statuses.add(main(["report", str(path), *chance.choice([[], ["--end", "100"]])]))
    assert statuses == {0, 1}
