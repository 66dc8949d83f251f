"""Record a script on any Python, which needs no pynvmlx of its own."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pynvmlx._native import discovery
from support import children, jobs

SANITIZED_CORE = os.environ.get("PYNVMLX_SANITIZED_CORE")
COMPILER = os.environ.get("CXX", "c++")

_ASK = "import sys, sysconfig as c; print(c.get_python_version(), c.get_path('include'))"


def version_and_headers(program):
    answer = subprocess.run([program, "-c", _ASK], capture_output=True, text=True).stdout
    return answer.strip().partition(" ")[::2]


@functools.cache
def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    named = filter(None, os.environ.get("PYNVMLX_PYTHONS", "").split(os.pathsep))
    installed = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    for program in filter(None, [sys.executable, *named, *installed]):
        found, headers = version_and_headers(program)
        if found == version and Path(headers, "Python.h").exists():
            return program
    assert not os.environ.get("PYNVMLX_REQUIRE_PYTHONS"), f"Python {version} is missing"
    pytest.skip(f"needs Python {version}")


def _sanitizer_variables():
    def path_of(library):
        return subprocess.check_output([COMPILER, f"-print-file-name={library}"], text=True).strip()

    preloaded = " ".join(map(path_of, ["libasan.so", "libstdc++.so"]))
    return {"LD_PRELOAD": preloaded, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}


def record(words, folder, options="stacks:1"):
    """Build the layout of the Python that `words` begins with. Return the job and its trace."""
    version, headers = version_and_headers(words[0])
    source = children.TESTS.parent / "csrc/stacks/cpython/layout.cpp"
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
    flags += ["-fsanitize=address"] if SANITIZED_CORE else []
    layout = folder / f"libpynvmlx-cpython-{version}.so"
    subprocess.run([COMPILER, *flags, "-isystem", headers, source, "-o", layout], check=True)
    (folder / "run").mkdir()
    job = jobs.run(
        words,
        folder,
        CUDA_INJECTION64_PATH=shutil.copy(SANITIZED_CORE or discovery.core_path(), folder),
        PYNVMLX_RECORD_FOLDER=folder / "run",
        PYNVMLX_RECORD_OPTIONS=options,
        **_sanitizer_variables() if SANITIZED_CORE else {},
    )
    return job, jobs.load(folder / "run")
