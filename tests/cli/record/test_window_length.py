"""How long a window of `--continuous` lasts, for jobs whose launches are known exactly."""

import subprocess

import numpy as np
import pytest
from support import children, jobs

#: The kernels of one step, in the order of their launches.
STEPS = {
    "two loops": np.r_[[0] * 32, [1] * 32, 2],
    "transformer": np.r_[100:102, [*range(10)] * 32, 102:106, [*range(10, 30)] * 32, 106:109],
    "one kernel": np.r_[0],
}


@pytest.fixture(scope="module")
def window_seconds(tmp_path_factory):
    csrc = children.TESTS.parent / "csrc"
    program = jobs.compile_program(
        children.TESTS / "native/window_length.cpp",
        tmp_path_factory.mktemp("windows") / "rule",
        *[csrc / "recording/window_length.cpp", "-I", csrc],
    )

    def lengths(step, step_s, seed, warm_up=0, idle=None):
        """Four windows, each from any point of a step. The first has `warm_up` kernels more.

        In window number `idle` the job launches nothing.
        """
        found = []
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([program, str(10**9)], **pipes) as rule:
            for first in np.random.default_rng(seed).integers(len(step), size=4):
                once = 1000 + np.arange(0 if found else warm_up)
                while length_ns := int(rule.stdout.readline()):
                    seconds = length_ns / 1e9
                    launched = (first + np.arange(int(seconds / step_s * len(step)))) % len(step)
                    launched = launched[:0] if len(found) == idle else launched
                    counts = np.transpose(
                        np.unique(np.r_[once, step[launched]], return_counts=True)
                    )
                    print(len(counts), *counts.ravel(), file=rule.stdin, flush=True)
                found.append(seconds)
        return np.array(found)

    return lengths


@pytest.mark.parametrize("warm_up", [0, 50])
@pytest.mark.parametrize("step_s", [0.01, 0.5, 2.5, 8])
@pytest.mark.parametrize("kind", ["two loops", "transformer"])
def test_layers_are_not_taken_for_steps(window_seconds, kind, step_s, warm_up):
    for seed in range(10):
        assert (window_seconds(STEPS[kind], step_s, seed, warm_up) >= 3 * step_s).all()


@pytest.mark.parametrize("warm_up", [0, 50])
@pytest.mark.parametrize("step_s", [0.01, 0.1, 1])
@pytest.mark.parametrize("kind", STEPS)
def test_later_windows_hold_about_six_steps(window_seconds, kind, step_s, warm_up):
    assert 5 < window_seconds(STEPS[kind], step_s, 0, warm_up)[-1] / step_s < 10


def test_kernels_that_run_only_once_do_not_keep_a_fast_job_traced(window_seconds):
    first, second, *_ = window_seconds(STEPS["transformer"], 0.02, 0, warm_up=50)
    assert first < 4
    assert second < 3


def test_window_of_a_job_that_launches_nothing_ends_after_a_second(window_seconds):
    assert window_seconds(STEPS["one kernel"], 1000, 0).tolist() == [1] * 4


def test_steps_are_still_known_after_a_window_without_work(window_seconds):
    assert window_seconds(STEPS["two loops"], 0.1, 0, idle=2)[3] == 1
