"""Files that torch.profiler, jax.profiler and nvidia-smi wrote on a GPU."""

import datetime
import random
import shutil

import pytest
from support import children, other_tools, profiled_twice

import pynvmlx
from pynvmlx._formats.readers.chrome import xplane

DATA = children.TESTS / "data/other-profilers"
FIELDS = "timestamp,index,uuid,name,memory.total,temperature.gpu,clocks.max.sm,fan.speed"


def load(*names):
    return [pynvmlx.load(DATA / name) for name in names]


def test_torch_profiler_s_trace_agrees_with_ours():
    profiled_twice.check_torch(*load("torch.pnx", "torch.json.gz"))


def test_jax_profiler_s_trace_agrees_with_ours():
    profiled_twice.check(*load("jax.pnx", "node0.trace.json.gz"))


def test_torch_profiler_s_trace_has_our_findings_and_names_their_function():
    ours, theirs = (t.findings() for t in load("torch.pnx", "torch.json.gz"))
    kinds = ["pageable", "idle", "precision"]
    assert [each.kind for each in theirs] == [each.kind for each in ours] == kinds
    assert theirs[0].at_stake_ns == pytest.approx(ours[0].at_stake_ns, rel=0.1)
    assert theirs[0].evidence.endswith("By line: step in program.py (100%).")


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("torch.json.gz", (132, 9, 0)),
        ("node0.trace.json.gz", (132, 9, 0)),
        ("kineto_alexnet.json.gz", (108, 8, 0)),
        ("nsys_fuser_2024.6.sqlite", (132, 9, 0)),
    ],
)
def test_gpu_has_its_sm_count_and_compute_capability(name, size):
    path = DATA / name if (DATA / name).exists() else other_tools.public(name)
    assert pynvmlx.load(path).devices[other_tools.SIZE].tolist()[0] == size


def test_cut_or_damaged_xplane_gives_what_is_whole(tmp_path):
    trace = tmp_path / "node0.trace.json.gz"
    path = tmp_path / shutil.copy(DATA / "node0.xplane.pb", tmp_path)
    whole, data, chance = xplane.session_beside(trace), path.read_bytes(), random.Random(0)
    assert (whole.host, whole.gpus[0].name) == ("node0", "NVIDIA H200")
    path.write_bytes(data[:-1])
    assert xplane.session_beside(trace) == xplane.Session(
        "", whole.start_ns, whole.end_ns, whole.gpus
    )
    for _ in range(200):
        damaged = bytearray(data)
        for _ in range(20):
            damaged[chance.randrange(len(data))] = chance.randrange(256)
        path.write_bytes(damaged)
        found = xplane.session_beside(trace)
        assert -1 <= found.start_ns <= found.end_ns < 2**61


@pytest.mark.parametrize("name", ["csv.csv", "csv-nounits.csv", "csv-noheader.csv"])
def test_nvidia_smi_s_log(name):
    rows = [line.split(", ") for line in (DATA / name).read_text().splitlines()]
    has_header = rows[0][0] == "timestamp"
    rows = rows[has_header:]
    t = pynvmlx.load(DATA / name, columns=None if has_header else FIELDS, timezone="UTC")
    first = datetime.datetime.strptime(f"{rows[0][0]}Z", "%Y/%m/%d %H:%M:%S.%f%z")
    assert t.samples["time_ns"][0] == round(first.timestamp() * 1000) * 10**6
    assert t.samples["temperature_gpu"].tolist() == [int(row[5]) for row in rows]
    assert set(t.samples["memory_total"]) == {143_771 * 2**20}
    assert t.devices["name"].tolist() == ["NVIDIA H200"]
