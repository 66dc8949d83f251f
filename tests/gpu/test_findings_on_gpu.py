"""Each finding, in a program with that fault and not in its mended twin or in well-tuned ones.

Throttling has no twin, because planting it would change the GPU's settings.
"""

import collections
import json
import math
import shlex
import sys
from pathlib import Path

import pytest
from support import jobs, planted, trainers
from support.keeping import keep

from pynvmlx._analysis.findings.gpu_models import sm_counts, tensor_cores_of
from pynvmlx._analysis.findings.results import caveat
from pynvmlx._base.formatting import duration

pytestmark = [pytest.mark.gpu, pytest.mark.exclusive]

#: The programs of each recording, in the order in which they run.
TUNED = {
    "cupy": ["half_gemms", "graph_of_short_kernels", "copies_beside_kernels", "fused_float64"],
    "torch": ["training"],
    "ranks": [],
}
TWINS = {
    "cupy": [*planted.KEPT, "promotion", "serialization", "migration", "errors", "recompilation"],
    "torch": ["precision", "layout", "fusion"],
    "ranks": ["lag"],
}
#: The least and the most that an estimate may be, over the real gain. That of `layout` is a lower
#: bound, but it may also count the one step that is not timed. That of `promotion` is an
#: upper bound.
RATIOS = collections.defaultdict(lambda: (1 / 1.5, 1.5), layout=(0, 1.05), promotion=(1, math.inf))


def cases(programs):
    return [(recording, name) for recording, names in programs.items() for name in names]


def record(name, folder):
    """Return each program's part of the recording, and the time of its loop on the slowest rank."""
    package = "torch" if name == "torch" else "cupy"
    trainers.need(package)
    twins = [f"{twin}-{variant}" for twin in TWINS[name] for variant in planted.VARIANTS]
    script = str(Path(__file__).with_name(f"{package}_programs.py"))
    command = [sys.executable, script, *TUNED[name], *twins]
    if name == "ranks":
        each = (f"RANK={rank} WORLD_SIZE=2 {shlex.join(command)}" for rank in range(2))
        command = ["sh", "-c", " && ".join(each)]
    words = jobs.record(command, "-q", "--hz", "0", "--no-command-line")
    runs = collections.defaultdict(list)
    for line in jobs.run(words, folder).stdout.splitlines():
        case, *times = json.loads(line)
        runs[case].append(times)
    t = jobs.load(folder / "run")
    assert jobs.losses(t) == {}
    return {
        case: (planted.part(t, [run[:2] for run in own]), max(run[2] for run in own))
        for case, own in runs.items()
    }


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    made = {}

    def get(name):
        if name not in made:
            made[name] = record(name, tmp_path_factory.mktemp(name))
        return made[name]

    return get


@pytest.mark.parametrize(("recording", "name"), cases(TWINS))
def test_fault_is_found_at_its_line_with_the_gain_of_its_fix(recording, name, recorded, tmp_path):
    kind = "precision" if name == "promotion" else name
    (faulty, slow_ns), (mended, fast_ns) = (
        recorded(recording)[f"{name}-{variant}"] for variant in planted.VARIANTS
    )
    if kind in ("underfill", "serialization") and not all(sm_counts(faulty.devices)):
        pytest.skip("the size of this GPU is not known")
    if name in ("precision", "layout") and not tensor_cores_of(
        *faulty.devices[["name", "compute_major"]][0].tolist()
    ):
        pytest.skip("this GPU has no tensor cores")
    for variant, t in zip(planted.VARIANTS, (faulty, mended), strict=True):
        t.save(path := tmp_path / f"{name}-{variant}.pnx")
        keep(path)
    planted.check(kind, "mended", mended)
    estimate_ns, gain_ns = planted.check(kind, "faulty", faulty).at_stake_ns, slow_ns - fast_ns
    if kind != "errors":
        print(f"{name}: estimated {duration(estimate_ns)}, gained {duration(gain_ns)}")
        least, most = RATIOS[name]
        assert least * gain_ns <= estimate_ns <= most * gain_ns


@pytest.mark.parametrize(("recording", "name"), cases(TUNED))
def test_well_tuned_program_raises_nothing(recording, name, recorded):
    t, _ = recorded(recording)[name]
    assert len(t.kernels) > 0
    assert list(t.findings()) == []


def test_wait_for_another_program_is_not_blamed_on_the_host(tmp_path):
    loop = "gpu = Gpu(); print(flush=True)\nfor _ in range({}): gpu.spin({}); gpu.synchronize()"
    jobs.start(jobs.python(loop.format(100, 10**9)), tmp_path).stdout.readline()
    jobs.run(jobs.record(loop.format(300, 500_000), "-q"), tmp_path)
    found = jobs.load(tmp_path / "run").findings()
    assert "idle" not in [finding.kind for finding in found]
    assert "another program" in caveat(found)
