"""Each way to trace, as a context manager that ends with the records in hand."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal

import floors

import pynvmlx


@contextmanager
def _ours(graphs: Literal["nodes", "whole"] = "nodes") -> Iterator[None]:
    with pynvmlx.trace(graphs=graphs) as trace:
        yield
    if len(trace.kernels) == 0 or any(trace.losses.values()):
        raise RuntimeError(f"the trace is not whole: {trace}")


@contextmanager
def _torch_profiler() -> Iterator[None]:
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        yield
    profiler.profiler.kineto_results.events()


@contextmanager
def _proton() -> Iterator[None]:
    import triton.profiler as proton

    with tempfile.TemporaryDirectory() as folder:
        proton.start(f"{folder}/profile", context="shadow", backend="cupti")
        yield
        proton.finalize()


@contextmanager
def _jax_profiler() -> Iterator[None]:
    import jax

    with tempfile.TemporaryDirectory() as folder, jax.profiler.trace(folder):
        yield


TOOLS: dict[str, Callable[[], AbstractContextManager[None]]] = {
    "untraced": nullcontext,
    "floor": floors.cupti_floor,
    "pynvmlx": _ours,
    'pynvmlx, graphs="whole"': lambda: _ours("whole"),
    "torch.profiler": _torch_profiler,
    "Proton": _proton,
    "jax.profiler": _jax_profiler,
}
