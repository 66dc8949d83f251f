"""Record a script that uses a framework on the real GPU, with default flags."""

import importlib.util
import sys
import textwrap

import pytest

from support import children, jobs
from support.gpu import durations

# With or without pynvmlx, PyTorch can abort if Python exits while the autograd thread tidies up.
_PAUSE = "\nimport time; time.sleep(0.1)"


def need(*packages):
    for package in packages:
        if not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}")


def record(package, code, folder, *launcher, **variables):
    need(package)
    (folder / "job.py").write_text("".join(map(textwrap.dedent, [*code, _PAUSE])))
    words = jobs.record([sys.executable, *launcher, "job.py"], "-q")
    job = jobs.run(words, folder, XLA_PYTHON_CLIENT_PREALLOCATE="false", **variables)
    for flags in ("--all",), ("--tree",):
        print(children.command("report", "run", "--top", "25", *flags, cwd=folder).stdout)
    t = jobs.load(folder / "run")
    assert jobs.losses(t) == {}
    return job, t


def lines(trace):
    rows = trace.summary("line")
    return {row["source"]: row for row in rows[~rows["is_inside"]] if row["source"]}


def gpu_ns(trace):
    tables = trace.kernels, trace.memcpys, trace.memsets
    return sum(int(durations(rows).sum()) for rows in tables)
