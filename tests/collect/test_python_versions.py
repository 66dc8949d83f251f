"""The walker of Python's frames agrees with `traceback`, on every version that is at hand.

PYNVMLX_PYTHONS names more interpreters, and `make sanitize` sets PYNVMLX_SANITIZED_CORE.
"""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import children, jobs, stacks
from support.gpu import PTX

from pynvmlx._native import discovery

pytestmark = pytest.mark.simulated

VERSIONS = [f"3.{minor}" for minor in range(10, 15)]
OWN_VERSION = f"3.{sys.version_info.minor}"
SANITIZED_CORE = os.environ.get("PYNVMLX_SANITIZED_CORE")
COMPILER = os.environ.get("CXX", "c++")
CUT = ["(frames left out)", "", -1, -1]

_ASK = "import sys, sysconfig as c; print(c.get_python_version(), c.get_path('include'))"


@functools.cache
def find_python(version):
    """An interpreter and its headers."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    named = filter(None, os.environ.get("PYNVMLX_PYTHONS", "").split(os.pathsep))
    installed = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    for program in filter(None, [sys.executable, *named, *installed]):
        answer = subprocess.run([program, "-c", _ASK], capture_output=True, text=True).stdout
        found, _, headers = answer.strip().partition(" ")
        if found == version and Path(headers, "Python.h").exists():
            return program, headers
    assert not os.environ.get("PYNVMLX_REQUIRE_PYTHONS"), f"Python {version} is missing"
    pytest.skip(f"needs Python {version}")


def sanitizer_variables():
    def path_of(library):
        return subprocess.check_output([COMPILER, f"-print-file-name={library}"], text=True).strip()

    preloaded = " ".join(map(path_of, ["libasan.so", "libstdc++.so"]))
    return {"LD_PRELOAD": preloaded, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}


def walk(python, folder, **variables):
    (folder / "spin.ptx").write_text(PTX)
    words = [*python, children.TESTS / "native/walked.py", "spin.ptx"]
    job = jobs.run(words, folder, **variables)
    return job, json.loads(job.stdout), jobs.load(folder / "run")


@pytest.mark.parametrize("version", VERSIONS)
def test_stacks_are_those_of_traceback(version, tmp_path):
    python, headers = find_python(version)
    source = children.TESTS.parent / "csrc/stacks/cpython/layout.cpp"
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
    flags += ["-fsanitize=address"] if SANITIZED_CORE else []
    layout = tmp_path / f"libpynvmlx-cpython-{version}.so"
    subprocess.run([COMPILER, *flags, "-isystem", headers, source, "-o", layout], check=True)
    (tmp_path / "run").mkdir()
    job, told, t = walk(
        [python],
        tmp_path,
        CUDA_INJECTION64_PATH=shutil.copy(SANITIZED_CORE or discovery.core_path(), tmp_path),
        PYNVMLX_RECORD_FOLDER=tmp_path / "run",
        PYNVMLX_RECORD_OPTIONS="stacks:1",
        **sanitizer_variables() if SANITIZED_CORE else {},
    )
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
    job, told, t = walk(jobs.record([find_python(version)[0]], "-q"), tmp_path)
    assert len(t.kernels) > len(told["stacks"])
    assert (set(t.kernels["stack_id"]), len(t.stack_samples)) == ({-1}, 0)
    (note,) = t._data.notes
    assert f"runs on Python {version}, and this pynvmlx was built for {OWN_VERSION}" in note
    assert job.stderr.count(note) == 1
