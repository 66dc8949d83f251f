"""Run `pynvmlx record` as a user does, and read what it left."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np

import pynvmlx
from pynvmlx._base import launchers
from pynvmlx._formats.pnx import chunks
from support import children
from support.gpu import SPIN, names
from support.waiting import wait_until

#: A `Gpu` launches each of its kernels once as it starts.
WARM_UP = 3
PYNVMLX = [sys.executable, "-m", "pynvmlx"]
_PRELUDE = """\
import os, signal, sys, time
import pynvmlx
from support.gpu import MILLISECOND, Gpu
def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")  # Unlike print(), safe in a handler.
"""


_BY_CHANCE = "samples_missed", "stacks_torn"
_started = []


def python(code):
    return [sys.executable, "-X", "faulthandler", "-c", _PRELUDE + textwrap.dedent(code)]


def environment(**changes):
    """The tests themselves may be running in a batch job."""
    cleared = dict.fromkeys(set(launchers.KEPT) - {"CUDA_VISIBLE_DEVICES"})
    return children.environment(**cleared | changes)


def start(words, cwd, *, popen=(), **changes):
    """In a session of its own, so that its group can be signalled."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    options = pipes | {"text": True, "start_new_session": True} | dict(popen)
    job = subprocess.Popen(list(map(str, words)), cwd=cwd, env=environment(**changes), **options)
    _started.append(job)
    return job


def _group_is_running(group):
    """A process keeps its files, and so its host locks, until its last thread has ended."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if os.getpgid(pid) == group and any(
                state(thread) != "Z" for thread in os.listdir(f"/proc/{pid}/task")
            ):
                return True
    return False


def end_all():
    """No job outlives its test, where it could hold a GPU or a lock that the next one needs."""
    while _started:
        with _started.pop() as job:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
                wait_until(lambda: not _group_is_running(job.pid))


def run(words, cwd, *, status=0, **options):
    return children.finish(start(words, cwd, **options), status=status)


def record(command, *flags):
    """The words that record a command, or Python code, into the folder `run`."""
    command = python(command) if isinstance(command, str) else command
    return [*PYNVMLX, "record", "-o", "run", *flags, "--", *command]


def load(path, **selection):
    """A loaded machine misses ticks, and the tests look at the losses themselves."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pynvmlx.LossWarning)
        return pynvmlx.load(path, **selection)


def wait_for(folder, condition):
    """Wait until what a running job has written so far meets the condition.

    A file that is read in the middle of a write has a note that it is cut off.
    """

    def is_met():
        return any(Path(folder).glob("*-????????????????.pnx")) and condition(load(folder))

    wait_until(is_met, pause=0.1)


def count(trace):
    """Of the kernels that `Gpu.spin` launched for the job itself."""
    return names(trace).count(SPIN) - 1


def losses(trace):
    return {kind: n for kind, n in trace.losses.items() if n and kind not in _BY_CHANCE}


def kernels_by_rank(trace):
    """An mpirun that was built for CUDA starts it too, and is then a process with no rank."""
    counts = np.bincount(trace.kernels["process"], minlength=len(trace.processes))
    pairs = zip(trace.processes["rank"].tolist(), counts.tolist(), strict=True)
    return dict(pair for pair in pairs if pair != (-1, 0))


def children_of(pid):
    with open(f"/proc/{pid}/task/{pid}/children") as file:
        return list(map(int, file.read().split()))


def state(pid):
    """The letter that ps shows; Z also for a process that is gone."""
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def compile_program(source, output, *flags):
    command = [
        os.environ.get("CXX", "c++"),
        "-O1",
        "-std=c++17",
        source,
        "-o",
        output,
        "-ldl",
        *flags,
    ]
    subprocess.run(list(map(str, command)), check=True)
    return output


def bodies(folder):
    """All that the files of a recording hold, uncompressed."""
    found = []
    for path in folder.iterdir():
        with path.open("rb") as file:
            found += [chunks.body(file, chunk) for chunk in filter(None, chunks.scan(file))]
        found.append(path.read_bytes())
    return b"".join(found)
