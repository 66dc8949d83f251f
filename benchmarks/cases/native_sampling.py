"""Measure what sampling native stacks costs a CPU-bound program, on the simulated driver."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import simulation
from harness.rounds import ratios_to_floor
from harness.timing import interval, show

import pynvmlx

_SOURCE = Path(__file__).parents[1] / "harness/cpu_bound.cpp"
_BUDGET_S = 60


@contextlib.contextmanager
def _recorded(program: list[str], output: Path, *flags: str) -> Iterator[Callable[[], float]]:
    """Yield a function that times one turn. In between the job is stopped, with its sampler."""
    record = [sys.executable, "-m", "pynvmlx", "record", "-o", str(output), "--native-stacks"]
    pipe, words = subprocess.PIPE, [*record, *flags, "--", *program]
    with subprocess.Popen(
        words, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0
    ) as job:
        requests, answers = job.stdin, job.stdout
        assert requests
        assert answers
        pid = int(answers.readline())

        def turn() -> float:
            os.kill(pid, signal.SIGCONT)
            requests.write(b"\n")
            seconds = float(answers.readline())
            os.kill(pid, signal.SIGSTOP)
            return seconds

        try:
            yield turn
        finally:
            os.kill(pid, signal.SIGCONT)
            job.communicate()


def _compare(label: str, program: list[str]) -> None:
    """The floor is the same recording with `--no-stacks`, which samples nothing."""
    with tempfile.TemporaryDirectory() as folder:
        with (
            _recorded(program, Path(folder, "floor"), "--no-stacks") as floor,
            _recorded(program, Path(folder, "sampled")) as sampled,
        ):
            ratios, controls = ratios_to_floor(floor, sampled, _BUDGET_S)
        if not (pynvmlx.load(Path(folder, "sampled")).stack_samples["stack_id"] >= 0).any():
            raise RuntimeError("No native stacks were sampled on this system.")
    show(f"{label}, {len(ratios)} rounds", interval(ratios, form="{:.4f}"))
    show("  control", interval(controls, form="{:.4f}"))


def cost() -> None:
    """On one core, as under an MPI launcher, the program also pays for the sampling thread."""
    with tempfile.TemporaryDirectory() as folder, simulation.one_gpu():
        program, compiler = f"{folder}/cpu_bound", os.environ.get("CXX", "c++")
        subprocess.run([compiler, "-O2", "-g", _SOURCE, "-o", program, "-ldl"], check=True)
        _compare("run time over the floor", [program])
        core = str(max(os.sched_getaffinity(0)))
        _compare("the same, with all threads on one core", ["taskset", "-c", core, program])
