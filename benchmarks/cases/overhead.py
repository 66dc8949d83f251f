"""What the defaults cost beside CUPTI's floor, and `operators` beside torch.profiler."""

import collections
import functools
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager

import numpy as np
from harness import rounds
from harness.profilers import DEFAULTS, TOOLS
from harness.timing import Estimate, alternate, estimate, interval_across_processes, show
from harness.workers import Worker

from cases import recording

# Each workload, its target, and the seconds from the start by which it ends.
# What a workload does not need of its time goes to the next, so the noisiest come last.
_PLAN = [
    ("graph_replay", 1.01, 20),
    ("cupy_kernels", 1.03, 55),
    ("jax_loop", 1.03, 95),
    ("torch_training", 1.03, 165),
]
_LEAST_BUDGET_S = 15
_CONTROL_TOLERANCE = 0.01

_CALIBRATION_ROUNDS, _PEER_ROUNDS = 40, 12
_JAX_PROCESSES, _JAX_ROUNDS = 4, 20


def _measure(name: str, deadline: float) -> tuple[list[float], list[float]]:
    """The ratios of the defaults and of the control. It is run in a process of its own."""
    time_turn = rounds.start_workload(name)

    def take_turn(tool: Callable[..., AbstractContextManager[None]]) -> float:
        # CUPTI stays attached, so that the turns of a round are close together.
        with tool(detach=False):
            return time_turn()

    floor, ours = (functools.partial(take_turn, TOOLS[tool]) for tool in ("floor", DEFAULTS))
    return rounds.ratios_to_floor(floor, ours, max(deadline - time.monotonic(), _LEAST_BUDGET_S))


def _verdict(ratio: Estimate, target: float) -> str:
    outcome = "met" if ratio.high <= target else "missed" if ratio.low > target else "not resolved"
    return f"target {target:.2f}: {outcome}"


def _against_floor(name: str, target: float, deadline: float) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        ratios = process.submit(_measure, name, deadline).result()
    ours, control = map(estimate, ratios)
    is_sound = abs(control.value - 1) <= _CONTROL_TOLERANCE
    verdict = _verdict(ours, target) if is_sound else "not resolved, as the control is off"
    show(f"{name}: the defaults / floor", f"{ours.formatted()}, {verdict}")
    show("    control: floor / floor", f"{control.formatted()}, over {len(ratios[0])} rounds")


def _against_peer(tool: str, peer: str) -> Estimate:
    """A peer needs its own process, so the two are first timed untraced against each other."""
    workers = {tool: Worker("torch_training"), peer: Worker("torch_training")}
    for worker in workers.values():
        worker.wait_until_ready()
    ratios = []
    for is_traced, count in (False, _CALIBRATION_ROUNDS), (True, _PEER_ROUNDS):
        seconds = collections.defaultdict(list)
        for _, name in alternate(list(workers), count):
            seconds[name].append(workers[name].time(name if is_traced else "untraced").running)
        ratios.append(np.divide(seconds[tool], seconds[peer]))
    for worker in workers.values():
        worker.close()
    return estimate(ratios[1], over=ratios[0])


def _xla_ranges() -> str:
    """Once a tool is hooked in, XLA makes its ranges for good, and so in the floor's turns too."""
    hooked, plain = (
        [Worker("jax_loop", early) for _ in range(_JAX_PROCESSES)] for early in ("nvtx", None)
    )
    seconds: dict[Worker, list[float]] = {worker: [] for worker in hooked + plain}
    for worker in seconds:
        worker.wait_until_ready()
    for _, worker in alternate(list(seconds), _JAX_ROUNDS):
        seconds[worker].append(worker.time().running)
    for worker in seconds:
        worker.close()
    return interval_across_processes([seconds[w] for w in hooked], over=[seconds[w] for w in plain])


def targets() -> None:
    start = time.monotonic()
    for name, target, end_s in _PLAN:
        _against_floor(name, target, start + end_s)
    peer = "torch.profiler with stacks"
    ratio = _against_peer("pynvmlx with operators", peer)
    show(f"torch_training: operators / {peer}", f"{ratio.formatted()}, {_verdict(ratio, 2 / 3)}")
    show("jax_loop, untraced: with XLA's ranges / without", _xla_ranges())
    recording.size(with_peers=False)
