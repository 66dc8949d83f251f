"""Named ranges: ours, and those that other libraries mark through NVTX."""

import functools
import inspect
import os
import sys
import threading
import types
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from pynvmlx._base.errors import LossWarning, NotCompiledError

try:
    from pynvmlx._native.discovery import core_path
    from pynvmlx._native.ranges import (
        end_range,
        end_task_range,
        ranges_of_task,
        start_range,
        start_task_range,
    )
except NotCompiledError:
    # A program that names its ranges must run on a laptop too, where nothing can be tracing it.
    def core_path() -> str:
        return ""

    def start_range(name: str) -> int:
        return 0

    def end_range(id: int) -> None:
        pass

    start_task_range = start_range

    if "PYNVMLX_RECORD_FOLDER" in os.environ:
        from pynvmlx._base.uncompiled import cause_and_cure
        from pynvmlx._model.losses import warn_at_caller

        warn_at_caller(f"annotate's ranges are not recorded. {cause_and_cure()}", LossWarning)

_Function = TypeVar("_Function", bound=Callable[..., Any])

NVTX_VARIABLE = "NVTX_INJECTION64_PATH"


def enable_nvtx() -> bool:
    """Make pynvmlx the NVTX tool of this process and its children; false if another tool is.

    A library looks for a tool only once, at its first NVTX call, so call this early. Tracing calls
    it too, but misses the ranges of a library that has already looked. With no compiled code it
    does nothing, and is false.
    """
    if not (core := core_path()):
        return False
    if not os.environ.get(NVTX_VARIABLE):
        os.environ[NVTX_VARIABLE] = core
    return os.environ[NVTX_VARIABLE] == core


def _is_in_event_loop() -> bool:
    """Every loop, be it asyncio's, uvloop's or Trio's, sets this hook while it runs."""
    return sys.get_asyncgen_hooks().firstiter is not None


@types.coroutine
def _in_steps(name: str, steps: Any) -> Generator[Any, Any, Any]:
    """Drive a generator or a coroutine, with the range open only while it runs."""
    resume = steps.send
    argument: Any = None
    while True:
        range_id = start_range(name)
        try:
            value = resume(argument)
        except StopIteration as end:
            return end.value
        finally:
            end_range(range_id)
        try:
            resume, argument = steps.send, (yield value)
        except BaseException as error:
            resume, argument = steps.throw, error


class annotate:
    """A named range, as a context manager or a decorator.

    It owns the GPU work that its thread launches while it is open, whenever that work runs. In an
    asyncio task it owns the work of that task, and of those that it starts. When nothing is being
    traced it does nothing.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f'annotate takes a name, as in @annotate("step"), not {name!r}')
        self._name = name
        # Several threads and tasks may be inside one object.
        self._of_threads: list[tuple[int, int]] = []
        self._of_tasks: set[int] = set()

    def __enter__(self) -> None:
        if _is_in_event_loop() and (range_id := start_task_range(self._name)):
            self._of_tasks.add(range_id)
        else:
            self._of_threads.append((threading.get_ident(), start_range(self._name)))

    def __exit__(self, *exception: object) -> None:
        # A generator may be resumed in another task or thread, and then closes the newest.
        thread, entries = threading.get_ident(), self._of_threads[::-1]
        entry = next((entry for entry in entries if entry[0] == thread), None)
        of_task = (
            max(self._of_tasks.intersection(ranges_of_task()), default=0) if self._of_tasks else 0
        )
        if of_task > (entry[1] if entry else 0) or not entries:
            self._of_tasks.remove(range_id := of_task or max(self._of_tasks))
            end_task_range(range_id)
        else:
            self._of_threads.remove(entry := entry or entries[0])
            end_range(entry[1])

    def __call__(self, function: _Function) -> _Function:
        """A generator gets a range each time it resumes, as its caller runs in between."""
        name = self._name
        if inspect.isasyncgenfunction(function):
            raise TypeError("annotate cannot decorate an async generator; use a with block in it")

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            if not _is_in_event_loop():
                return await _in_steps(name, function(*args, **kwargs))
            with annotate(name):
                return await function(*args, **kwargs)

        def generating(*args: Any, **kwargs: Any) -> Any:
            return (yield from _in_steps(name, function(*args, **kwargs)))

        def calling(*args: Any, **kwargs: Any) -> Any:
            range_id = start_range(name)
            try:
                return function(*args, **kwargs)
            finally:
                end_range(range_id)

        wrapper = generating if inspect.isgeneratorfunction(function) else calling
        if inspect.iscoroutinefunction(function):
            wrapper = awaiting
        return cast(_Function, functools.wraps(function)(wrapper))
