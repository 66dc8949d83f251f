"""Each way to trace, as a context manager that ends with the records in hand."""

import functools
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest import mock

import pynvmlx
from harness import floors
from pynvmlx._collect import tracer
from pynvmlx._native import tracing

# Traces stop finalizing CUPTI after a while, to bound its leak of GPU memory. Here that would slow
# the runs that follow, so the leak is accepted. A trace still finalizes only when that is safe.
tracer._MOST_FINALIZATIONS = sys.maxsize
warnings.filterwarnings("error", ".*CUPTI stays attached")


@contextmanager
def _ours(**options: Any) -> Iterator[None]:
    with pynvmlx.trace(**options) as trace:
        yield
    if len(trace.kernels) == 0 or any((trace.losses | {"stacks_torn": 0}).values()):
        raise RuntimeError(f"the trace is incomplete: {trace}")
    if options.keys() & {"stacks", "native_stacks"} and (trace.kernels["stack_id"] < 0).any():
        raise RuntimeError("some kernels have no stack")


@contextmanager
def _as_record(
    default_calls: bool = True, small_arrays: bool = False, **options: Any
) -> Iterator[None]:
    """What `record` collects with no flags. `trace` has neither of these two options."""
    core = functools.partial(tracing.Tracer, default_calls=default_calls, small_arrays=small_arrays)
    with (
        mock.patch.object(tracing, "Tracer", core),
        _ours(**{"stacks": True, "memory": True} | options),
    ):
        yield


@contextmanager
def _torch_profiler(with_stack: bool = False) -> Iterator[None]:
    from torch.profiler import ProfilerActivity, profile

    # It has stacks only beside the operators.
    activities = [ProfilerActivity.CUDA] + [ProfilerActivity.CPU] * with_stack
    with profile(activities=activities, with_stack=with_stack) as profiler:
        yield
    profiler.profiler.kineto_results.events()


@contextmanager
def _proton(context: str = "shadow") -> Iterator[None]:
    import triton.profiler as proton

    with tempfile.TemporaryDirectory() as folder:
        proton.start(f"{folder}/profile", context=context, backend="cupti")
        yield
        proton.finalize()


@contextmanager
def _jax_profiler() -> Iterator[None]:
    import jax

    with tempfile.TemporaryDirectory() as folder, jax.profiler.trace(folder):
        yield


DEFAULTS = "pynvmlx as record"
TOOLS: dict[str, Callable[..., AbstractContextManager[None]]] = {
    "untraced": nullcontext,
    "floor": floors.cupti_floor,
    "pynvmlx": _ours,
    'pynvmlx, graphs="whole"': lambda: _ours(graphs="whole"),
    DEFAULTS: _as_record,
    "pynvmlx with operators": lambda: _as_record(operators=True),
    "pynvmlx with native stacks": lambda: _ours(native_stacks=True),
    "torch.profiler": _torch_profiler,
    "torch.profiler with stacks": lambda: _torch_profiler(with_stack=True),
    "Proton": _proton,
    "Proton with stacks": lambda: _proton("python"),
    "jax.profiler": _jax_profiler,
}
