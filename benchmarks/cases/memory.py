"""What following memory costs, beside the frameworks' own recorders, and the default calls."""

import collections
import functools
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext

from harness import job_profilers, jobs, rounds
from harness.job_profilers import profile_bytes
from harness.profilers import DEFAULTS, TOOLS
from harness.timing import estimate, resident_bytes, show

_BUDGET_S, _PEER_BUDGET_S = 40, 3


@contextmanager
def _memory_history() -> Iterator[None]:
    from torch.cuda.memory import _record_memory_history

    _record_memory_history(stacks="python")
    yield
    _record_memory_history(enabled=None)


def _line_profile_hook() -> AbstractContextManager[object]:
    from cupy.cuda.memory_hooks import LineProfileHook

    hook: AbstractContextManager[object] = LineProfileHook()
    return hook


# Each workload, and its framework's recorder.
_PLAN: dict[str, tuple[str | None, Callable[[], AbstractContextManager[object]]]] = {
    "torch_training": ("_record_memory_history", _memory_history),
    "cupy_temporaries": ("LineProfileHook", _line_profile_hook),
    "jax_loop": (None, nullcontext),
}


def _run_time(name: str) -> None:
    """`record --no-memory` has stacks too, so every turn does. It has a process of its own."""
    peer_label, peer = _PLAN[name]
    time_turn = rounds.start_workload(name)

    def take_turn(
        beside: Callable[[], AbstractContextManager[object]] = nullcontext, **options: bool
    ) -> float:
        chosen = {"memory": False, "default_calls": False, "detach": False} | options
        with TOOLS[DEFAULTS](**chosen), beside():
            return time_turn()

    turns = [("memory (target 1.02)", functools.partial(take_turn, memory=True), _BUDGET_S)]
    if peer_label:
        turns.append((peer_label, functools.partial(take_turn, peer), _PEER_BUDGET_S))
    if name == "cupy_temporaries":
        with_calls = functools.partial(take_turn, default_calls=True)
        turns.append(("default calls (target 1.01)", with_calls, _BUDGET_S))
    if name != "torch_training":
        # It comes last, since it stays on for the rest of the process.
        with_small = functools.partial(take_turn, memory=True, small_arrays=True)
        turns.append(("--small-arrays", with_small, _PEER_BUDGET_S))
    for label, turn, budget_s in turns:
        ratio, control = map(estimate, rounds.ratios_to_floor(take_turn, turn, budget_s))
        show(f"{name}: {label} / without", f"{ratio.formatted()}, control {control.formatted()}")


def _disk_and_host_memory(name: str) -> None:
    wrappers = [job_profilers.record(), job_profilers.record("--no-memory")]
    with jobs.started(name, wrappers) as group:
        resident = collections.defaultdict(list)
        for job in group:
            for seconds in 2, 4:
                job.run(seconds=seconds)
                resident[job].append(resident_bytes("VmRSS", job.pid) / 1e6)
            jobs.end([job])
        ours, without = (profile_bytes(job.folder) / job.steps for job in group)
        show(f"{name}: disk with memory / without (target 1.33)", f"{ours / without:.2f}")
        for job, (early, late) in resident.items():
            show(f"    {job.wrapper.label}: MB after 2 s and 6 s", f"{early:.1f}, {late:.1f}")


def cost() -> None:
    for name in _PLAN:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(_run_time, name).result()
    _disk_and_host_memory("torch_training")
    _disk_and_host_memory("cupy_temporaries")
