"""Trace the GPU work of this process."""

from __future__ import annotations

import atexit
import threading
import time
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from pynvmlx._api.trace import Trace
from pynvmlx._base import checks
from pynvmlx._base.errors import Error, ProfilerBusyError
from pynvmlx._collect import process, ranges
from pynvmlx._collect.sampler import Sampler
from pynvmlx._formats.readers.core import BatchReader
from pynvmlx._model.losses import LossReporter, warn_at_caller, yielding_to
from pynvmlx._model.tables import Tables
from pynvmlx._native import metric_names, tracing

if TYPE_CHECKING:
    from typing_extensions import Self

_DEFAULT_HZ = 1000
_WAIT_SLICE_NS = 20_000_000  # Between slices Ctrl-C is noticed.

_LATER = "Call pynvmlx.cupti.finalize() when the GPU is quiet."
_WHY_ATTACHED = {
    "work_in_flight": f"GPU work may still be running. {_LATER}",
    "other_threads": f"another thread was launching work, and may do so again. {_LATER}",
    "capturing": f"ending PC sampling would spoil a graph that is being captured. {_LATER}",
    "whole_graphs": "graphs instantiated in it depend on CUPTI. No other profiler can run now.",
    "untraced_replays": (
        "finalizing would break a CUDA graph that an earlier trace saw, and this one did not. "
        "A trace that replays it can finalize."
    ),
    "old_cupti": "finalizing a CUPTI before 12.6 can break CUDA graphs. Install a newer one.",
    "counters": "hardware counters are being sampled. Call pynvmlx.cupti.finalize() after that.",
    "leaked_enough": (
        "CUPTI loses 0.6 MiB of GPU memory each time that it is finalized, as it has been after "
        "many traces already. Call pynvmlx.cupti.finalize() after your last one."
    ),
}

# CUPTI loses about 0.6 MiB of the GPU's memory each time that it is attached and finalized.
_MOST_FINALIZATIONS = 64

_finalizations = 0
_reasons_given: set[str] = set()
_running: weakref.WeakSet[tracing.Tracer] = weakref.WeakSet()


def _other_threads() -> list[int]:
    """Such a thread looks idle while it waits for the GPU, and launches again when that is over."""
    own = threading.get_native_id()
    return [t.native_id for t in threading.enumerate() if t.native_id and t.native_id != own]


@atexit.register
def _stop_all() -> None:
    """Leave CUPTI alone, and the GPU's work unawaited, before the libraries tear down."""
    for core in list(_running):
        if not core.is_inherited:
            core.finish(False, _other_threads())


def _finish_core(core: tracing.Tracer, detach: bool) -> str | None:
    """End a trace, and return why CUPTI stays attached although `detach` is set, if it does."""
    global _finalizations
    outcome = core.finish(detach and _finalizations < _MOST_FINALIZATIONS, _other_threads())
    _finalizations += outcome == "finalized"
    if outcome == "declined" and detach and _finalizations >= _MOST_FINALIZATIONS:
        return "leaked_enough"
    return outcome if outcome in _WHY_ATTACHED else None


def _describe_origin(tables: Tables) -> None:
    tables.rows["processes"] = process.process_table(tables.start_ns, tables.end_ns)
    tables.rows["devices"] = process.device_table()


class Tracer:
    """Traces from `start()` until `stop()`, and can be read meanwhile. It runs once.

    Args:
        api: Also record CUDA runtime and driver calls.
        allocations: Also record allocations and frees.
        memory: Follow which stacks hold the GPU's memory. It implies `stacks`.
        stacks: Give each launch its Python stack, and sample where Python's threads spend time.
        native_stacks: Give each launch its C, C++ or Fortran stack.
        operators: Record each PyTorch operator as a range.
        graphs: `"nodes"` for a row for each kernel of a CUDA graph, `"whole"` for one a replay.
        hz: Sample every visible GPU alongside, at this rate; with hardware counters, only those
            that the process is using, if there are any yet.
        metrics: What to sample; `"+name"` adds to the defaults. By itself it implies 1,000 Hz.
        pc_sampling: Sample which instructions the kernels are at, and why they wait there.
        timeout: Seconds that stopping waits for the work launched; the rest is unfinished.
        detach: On stopping, finalize CUPTI if that is safe, so that the program regains its speed.
        max_bytes: The most that rows and names may take until they are read; later rows are
            dropped and counted. Samples have the same allowance to themselves.
    """

    def __init__(
        self,
        *,
        api: bool = False,
        allocations: bool = False,
        memory: bool = False,
        stacks: bool = False,
        native_stacks: bool = False,
        operators: bool = False,
        graphs: Literal["nodes", "whole"] = "nodes",
        hz: float | None = None,
        metrics: str | Iterable[str] | None = None,
        pc_sampling: bool = False,
        timeout: float = 10.0,
        detach: bool = True,
        max_bytes: int = 2**30,
    ) -> None:
        self._api, self._allocations, self._detach = bool(api), bool(allocations), bool(detach)
        self._stacks, self._native_stacks = bool(stacks or memory), bool(native_stacks)
        self._operators, self._memory = bool(operators), bool(memory)
        self._whole_graphs = checks.one_of("graphs", graphs, ("nodes", "whole")) == "whole"
        self._timeout_ns = checks.nanoseconds("timeout", timeout, allow_zero=True)
        self._max_bytes = checks.byte_limit(max_bytes)
        self._sampler = None
        if hz is not None or metrics is not None:
            rate = _DEFAULT_HZ if hz is None else hz
            wanted = metric_names.listed(metrics, metric_names.TRACE_DEFAULTS)
            self._sampler = Sampler("all", rate, wanted, max_bytes=max_bytes)
        self._pc_sampling = bool(pc_sampling)
        if self._pc_sampling and self._sampler and self._sampler._has_counters:
            raise ProfilerBusyError(
                "Hardware counters and PC sampling cannot be used together. Leave the counters "
                "out of `metrics`, and sample them in another trace."
            )
        self._lock = threading.RLock()
        self._core: tracing.Tracer | None = None
        self._batches = BatchReader()
        self._reporter = LossReporter()
        self._sample_losses: dict[str, int] = {}
        self._undelivered: Tables | None = None

    def start(self) -> Self:
        """Begin tracing. If CUDA is already in use, this waits for the work in flight."""
        with self._lock:
            if self._core is not None:
                raise Error("This Tracer was already started. Make a new one to trace again.")
            ranges.enable_nvtx()
            process.prepare()
            if self._sampler:
                self._sampler._leave_out_unused_gpus()
            core = tracing.Tracer(
                api=self._api,
                allocations=self._allocations,
                memory=self._memory,
                stacks=self._stacks,
                native_stacks=self._native_stacks,
                operators=self._operators,
                whole_graphs=self._whole_graphs,
                pc_sampling=self._pc_sampling,
                max_bytes=self._max_bytes,
            )
            try:
                if self._sampler:
                    self._sampler.start()
            except BaseException:
                _finish_core(core, self._detach)
                raise
            self._core = core
            _running.add(core)
        return self

    def read(self) -> Trace:
        """What finished since the last read. Ids of names and ranges stay the same across reads."""
        if self._started().is_inherited:
            return Trace(Tables())
        with self._lock:
            # It is kept until nothing more can raise; even a warning may be set to.
            tables = self._undelivered = self._undelivered or self._take()
            _describe_origin(tables)
            self._reporter.report(tables.losses, tables.notes)
            self._undelivered = None
        return Trace(tables)

    def stop(self) -> Trace:
        """Wait for the work launched so far, end tracing, and return what was not yet read.

        If an exception such as KeyboardInterrupt cuts this short, tracing still ends, and `read()`
        returns the rows.
        """
        self._report_attachment(self._finish())
        return self.read()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, *exception: object) -> None:
        """End tracing; `read()` then returns the rest."""
        with yielding_to(kind):
            self._report_attachment(self._finish())

    def _started(self) -> tracing.Tracer:
        if self._core is None:
            raise Error("This Tracer has not been started. Call start() first.")
        return self._core

    def _finish(self) -> str | None:
        core = self._started()
        if core.is_inherited:
            return None
        try:
            core.close()
            deadline = time.monotonic_ns() + self._timeout_ns
            while (left := deadline - time.monotonic_ns()) > 0:
                if core.wait(min(left, _WAIT_SLICE_NS)):
                    break
        finally:
            try:
                if self._sampler:
                    self._sampler._halt()
            finally:
                why_attached = _finish_core(core, self._detach)
                _running.discard(core)
        return why_attached

    @staticmethod
    def _report_attachment(reason: str | None) -> None:
        if reason and reason not in _reasons_given:
            _reasons_given.add(reason)
            warn_at_caller(
                "CUPTI stays attached after this trace, which slows launches a little, because "
                + _WHY_ATTACHED[reason],
                RuntimeWarning,
            )

    def _take(self) -> Tables:
        core = self._started()
        if core.is_inherited:
            return Tables()
        tables = self._batches.read(core.read())
        if self._sampler:
            tables.rows["samples"] = self._sampler._read()
            tables.notes += self._sampler._started().notes()
            totals = self._sampler._losses()
            for kind, total in totals.items():
                tables.losses[kind] = total - self._sample_losses.get(kind, 0)
            self._sample_losses = totals
        return tables


class TraceBlock:
    """What `trace()` returns: a context manager that yields a `Trace`."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._trace = Trace()

    def __enter__(self) -> Trace:
        self._tracer.start()
        return self._trace

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            why_attached = self._tracer._finish()
        finally:
            self._trace._filled = tables = self._tracer._take()
            if not self._tracer._started().is_inherited:
                _describe_origin(tables)
        with yielding_to(kind):
            self._tracer._reporter.report(tables.losses, tables.notes)
            self._tracer._report_attachment(why_attached)


def trace(
    *,
    api: bool = False,
    allocations: bool = False,
    memory: bool = False,
    stacks: bool = False,
    native_stacks: bool = False,
    operators: bool = False,
    graphs: Literal["nodes", "whole"] = "nodes",
    hz: float | None = None,
    metrics: str | Iterable[str] | None = None,
    pc_sampling: bool = False,
    timeout: float = 10.0,
    detach: bool = True,
    max_bytes: int = 2**30,
) -> TraceBlock:
    """Trace the GPU work launched in a `with` block. The options are those of `Tracer`.

    The block yields a `Trace`, which is filled when the block ends, even by an exception.
    """
    return TraceBlock(
        Tracer(
            api=api,
            allocations=allocations,
            memory=memory,
            stacks=stacks,
            native_stacks=native_stacks,
            operators=operators,
            graphs=graphs,
            hz=hz,
            metrics=metrics,
            pc_sampling=pc_sampling,
            timeout=timeout,
            detach=detach,
            max_bytes=max_bytes,
        )
    )
