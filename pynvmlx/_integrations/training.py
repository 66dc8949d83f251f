"""Follow one run of a trainer's loop, without ever raising into it."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pynvmlx._collect.ranges import annotate

if TYPE_CHECKING:
    from pynvmlx._integrations.step_trace import StepTrace
    from pynvmlx._integrations.usage import UsageLog

# A trainer may not tell its adapter of an exception. The training then ends when its thread begins
# another, or when Python exits.
_unended: dict[int, Training] = {}
if sys.platform != "win32":  # At its exit, a forked child would overwrite its parent's files.
    os.register_at_fork(after_in_child=_unended.clear)


def end_unended() -> None:
    for training in list(_unended.values()):
        training.end()


class Training:
    """If the trace or the usage log fails, one message says so, and that part is dropped."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.trace: StepTrace | None = None
        self.usage: UsageLog | None = None
        self._thread = threading.get_ident()
        self._range: annotate | None = None
        self._updates: int | None = None
        self._logged_updates: int | None = None
        if earlier := _unended.get(self._thread):
            earlier.end()
        _unended[self._thread] = self

    def say(self, message: str) -> None:
        """This is not a warning, since a program can turn warnings into exceptions."""
        with contextlib.suppress(OSError, ValueError):
            where = f" on rank {self.rank}" if self.rank else ""
            print(f"pynvmlx{where}: {message}", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def surviving(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.say(f"{consequence} {type(error).__name__}: {error}")

    def begin_batch(self, updates: int) -> None:
        """`updates` counts the optimizer's steps so far, so accumulated batches share a step."""
        if updates == self._updates:
            return
        self._updates = updates
        self._end_range()
        if trace := self.trace:
            self.trace = None
            with self.surviving("The steps are not profiled."):
                if trace.begin_step(updates + 1):
                    self.trace = trace
                elif message := trace.finish():
                    self.say(message)
        # Every step has a range, or else `pynvmlx record` would find only the traced ones.
        self._range = annotate("step")
        self._range.__enter__()

    @contextlib.contextmanager
    def logging(self) -> Iterator[None]:
        """Logging that has failed once is not tried again."""
        with self.surviving("The GPU's usage is no longer logged."):
            try:
                yield
            except Exception:
                self._end_usage()
                raise

    def figures(self) -> dict[str, float]:
        """Return the GPU's usage since the last call, or nothing if no step has begun since."""
        with self.logging():
            if self.usage and self._logged_updates != self._updates:
                self._logged_updates = self._updates
                return self.usage.take_row()
        return {}

    def end(self) -> None:
        if _unended.get(self._thread) is self:
            del _unended[self._thread]
        trace, self.trace = self.trace, None
        with self.surviving("The steps are not profiled."):
            self._end_range()
            self._end_usage()
            if trace and (message := trace.finish()):
                self.say(message)

    def _end_range(self) -> None:
        step, self._range = self._range, None
        if step:
            step.__exit__()

    def _end_usage(self) -> None:
        usage, self.usage = self.usage, None
        if usage:
            usage.close()
