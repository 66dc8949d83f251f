"""The walker of Python's frames agrees with `traceback`, on every version that is at hand.

PYNVMLX_PYTHONS names more interpreters, and `make sanitize` sets PYNVMLX_SANITIZED_CORE.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import children, jobs, pythons, stacks
from support.gpu import PTX
from support.pythons import SANITIZED_CORE, find_python

from pynvmlx._native import discovery

pytestmark = pytest.mark.simulated

VERSIONS = [f"3.{minor}" for minor in range(10, 15)]
OWN_VERSION = f"3.{sys.version_info.minor}"
CUT = ["(frames left out)", "", -1, -1]


def walking(python, folder):
    (folder / "spin.ptx").write_text(PTX)
    return [python, children.TESTS / "native/walked.py", "spin.ptx"]


@pytest.mark.parametrize("version", VERSIONS)
def test_stacks_are_those_of_traceback(version, tmp_path):
    job, t = pythons.record(walking(find_python(version), tmp_path), tmp_path)
    told = json.loads(job.stdout)
    assert (job.stderr, t._data.notes, t.losses["stacks_dropped"]) == ("", [], 0)
    assert told["reused"] > 1000 or SANITIZED_CORE  # The sanitizer holds freed memory back.

    stack_of = dict(t.kernels[["grid_x", "stack_id"]].tolist())
    columns = ["function", "file", "line", "first_line"]
    assert {512, 513} < set(map(len, told["stacks"]))
    for number, expected in enumerate(told["stacks"], 1):
        if len(expected) > 512:
            expected[256:-256] = [CUT]
        assert list(map(list, stacks.frames(t, stack_of[number])[columns].tolist())) == expected

    # Samples add frames too, and none of those may be made of freed memory.
    churned = t.frames[[file.startswith("churn_") for file in t.frames["file"]]]
    assert set(churned["function"]) <= {"<module>", "churn_0", "churn_1", "churn_2"}
    assert all(name.isprintable() and "\ufffd" not in name for name in t.frames["function"])
    resting = t.stack_samples[t.stack_samples["thread"] == told["resting"]]
    longest = resting[(resting["end_ns"] - resting["start_ns"]).argmax()]
    assert stacks.functions(t, longest["stack_id"])[-2:] == ["run", "rest"]


def test_job_on_another_python_is_recorded_without_stacks_and_told_so(tmp_path):
    built = {path.stem.rpartition("-")[2] for path in Path(discovery.core_path()).parent.iterdir()}
    version = next(version for version in ("3.12", "3.10", "3.11") if version not in built)
    job = jobs.run(jobs.record(walking(find_python(version), tmp_path), "-q"), tmp_path)
    told, t = json.loads(job.stdout), jobs.load(tmp_path / "run")
    assert len(t.kernels) > len(told["stacks"])
    assert (set(t.kernels["stack_id"]), len(t.stack_samples)) == ({-1}, 0)
    (note,) = t._data.notes
    assert f"runs on Python {version}, and this pynvmlx was built for {OWN_VERSION}" in note
    assert job.stderr.count(note) == 1


@pytest.mark.parametrize("version", VERSIONS)
def test_modules_have_their_paths_and_are_not_kept_alive(version, tmp_path):
    (tmp_path / "torch/nn/modules").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").touch()
    shutil.copy(children.TESTS / "native/module.py", tmp_path / "torch/nn/modules")
    shutil.copy(children.TESTS / "native/modules_called.py", tmp_path)
    job, t = pythons.record([find_python(version), "modules_called.py"], tmp_path)
    found = []
    for stack_id in t.kernels[np.argsort(t.kernels["correlation"])]["stack_id"]:
        frames = stacks.frames(t, stack_id)
        found.append(list(frames[frames["kind"] == "module"][-1][["function", "module"]]))
    assert (job.stderr, found) == ("", json.loads(job.stdout))
