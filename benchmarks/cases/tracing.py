"""What tracing costs: while it runs, when it stops, afterwards, and at ten million kernels."""

import collections
import statistics
import time

from harness import workloads
from harness.profilers import DEFAULTS
from harness.timing import alternate, interval, resident_bytes, show
from harness.workers import Worker

import pynvmlx

# Graph replay is GPU-bound, so its times vary far less than the others.
_ROUNDS = {"cupy_kernels": 240, "torch_training": 120, "jax_loop": 120, "graph_replay": 24}
_PEER_ROUNDS = 12  # The other profilers take long to stop.

_PEERS = {
    "cupy_kernels": ["torch.profiler", "Proton", "Proton with stacks"],
    "torch_training": [
        "torch.profiler",
        "torch.profiler with stacks",
        "Proton",
        "Proton with stacks",
    ],
    "jax_loop": ["jax.profiler"],
    "graph_replay": ["torch.profiler"],
}
_WHOLE = 'pynvmlx, graphs="whole"'
_EARLY_WHOLE = f"{_WHOLE} from before CUDA"


def _ratios(above: dict[int, float], below: dict[int, float]) -> list[float]:
    """Divide the times of each round by those of the same round."""
    return [seconds / below[number] for number, seconds in above.items()]


def overhead(name: str) -> None:
    """Processes differ by a few percent, so each is first timed untraced against the control.

    A further process is never traced, so how far its figures are from 1 is the method's own error.
    """
    control, ours, rounds = Worker(name), Worker(name), _ROUNDS[name]
    # The label, its process, its tool, and how often it has a turn.
    entries = [("floor", ours, "floor", 1), ("pynvmlx", ours, "pynvmlx", 1)]
    entries += [(peer, Worker(name), peer, rounds // _PEER_ROUNDS) for peer in _PEERS[name]]
    entries.append(("never traced", Worker(name), "untraced", 4))
    uncalibrated = None
    if name != "graph_replay":
        entries.append((DEFAULTS, Worker(name, "nvtx"), DEFAULTS, 4))
    else:
        uncalibrated = Worker(name, "whole")
        entries += [(_WHOLE, ours, _WHOLE, 4), (_EARLY_WHOLE, uncalibrated, "untraced", 4)]
    processes = list(dict.fromkeys([control, *(worker for _, worker, _, _ in entries)]))
    for worker in processes:
        worker.wait_until_ready()

    before: dict[Worker, dict[int, float]] = collections.defaultdict(dict)
    for number, worker in alternate(processes, rounds):
        if worker in (control, ours) or number % 4 == 0:
            before[worker][number] = worker.time().running
    during: dict[str, dict[int, float]] = collections.defaultdict(dict)
    after: dict[str, dict[int, float]] = collections.defaultdict(dict)
    entries.append(("control", control, "untraced", 1))
    for number, (label, worker, tool, every) in alternate(entries, rounds):
        if number % every == 0:
            during[label][number] = worker.time(tool).running
            if label not in ("control", "floor", _WHOLE, _EARLY_WHOLE):
                after[label][number] = worker.time().running
    for worker in processes:
        worker.close()

    show("pynvmlx / floor", interval(_ratios(during["pynvmlx"], during["floor"])))
    for label, worker, _, _ in entries[:-1]:
        bias = [1.0] if worker is uncalibrated else _ratios(before[worker], before[control])
        show(f"{label} / untraced", interval(_ratios(during[label], during["control"]), over=bias))
        if label in after:
            show("    afterwards", interval(_ratios(after[label], during["control"]), over=bias))
    show("an untraced run, ms", f"{1e3 * statistics.median(during['control'].values()):.0f}")


def regained() -> None:
    """Run time after a trace, over untraced, with all processes taking exactly the same turns.

    The "afterwards" runs of overhead() directly follow a traced run, and so start warmer. A third
    process is never traced either, so how far its figure is from 1 is the method's own error.
    """
    for name in "cupy_kernels", "jax_loop", "torch_training":
        control, ours, twin = workers = [Worker(name) for _ in range(3)]
        for worker in workers:
            worker.wait_until_ready()
        ratios: dict[Worker, list[list[float]]] = {ours: [], twin: []}
        for tool in "untraced", "pynvmlx":
            ours.time(tool)
            twin.time()
            seconds: dict[Worker, dict[int, float]] = {worker: {} for worker in workers}
            for number, worker in alternate(workers, 110):
                seconds[worker][number] = worker.time().running
            for worker, halves in ratios.items():
                halves.append(_ratios(seconds[worker], seconds[control]))
        for worker in workers:
            worker.close()
        for label, worker in (name, ours), ("    a process that was never traced", twin):
            before, after = ratios[worker]
            show(label, interval(after, over=before))


def stopping() -> None:
    """From the end of a block of 100,000 kernels, which have all run, to the records in hand."""
    workers = {tool: Worker("cupy_kernels") for tool in ("pynvmlx", "torch.profiler")}
    for worker in workers.values():
        worker.wait_until_ready()
    seconds = collections.defaultdict(list)
    for number, tool in alternate(list(workers), 9):
        if tool == "pynvmlx" or number % 3 == 0:
            seconds[tool].append(workers[tool].time(tool, steps=1000).stopping * 1e3)
    for tool, worker in workers.items():
        worker.close()
        show(
            f"{tool}, ms",
            f"{interval(seconds[tool], form='{:.1f}')}, most {max(seconds[tool]):.1f}",
        )


def scale() -> None:
    """Kernels replayed from a graph, with max_bytes raised."""
    workload = workloads.graph_replay()
    with pynvmlx.trace():
        workload.run()
    for replays in 1000, 10_000:
        resident, start = resident_bytes("VmRSS"), time.perf_counter()
        with pynvmlx.trace(max_bytes=2**31) as trace:
            workload.run(replays)
            ended = time.perf_counter()
        stopped, count = time.perf_counter(), len(trace.kernels)
        held, peak = ((resident_bytes(field) - resident) / count for field in ("VmRSS", "VmHWM"))
        trace.summary()
        figures = (
            f"{count:,} rows, {sum(trace.losses.values())} lost, {held:.1f} B each held "
            f"({peak:.1f} at the peak); running {ended - start:.2f} s, stopping "
            f"{stopped - ended:.3f} s, summary {time.perf_counter() - stopped:.3f} s"
        )
        print(f"  {replays * 1000:,} kernels: {figures}")
        del trace
