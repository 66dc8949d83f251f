"""Named ranges: ours, and those that other libraries mark through NVTX."""

import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pynvmlx._native import discovery
from pynvmlx._native.tracing import end_range, start_range

_Function = TypeVar("_Function", bound=Callable[..., Any])

NVTX_VARIABLE = "NVTX_INJECTION64_PATH"


def enable_nvtx() -> bool:
    """Make pynvmlx the NVTX tool of this process and its children; false if another tool is.

    A library looks for a tool only once, at its first NVTX call, so call this early. Tracing calls
    it too, but misses the ranges of a library that has already looked.
    """
    core = discovery.core_path()
    if not os.environ.get(NVTX_VARIABLE):
        os.environ[NVTX_VARIABLE] = core
    return os.environ[NVTX_VARIABLE] == core


class annotate:
    """A named range, as a context manager or a decorator.

    It owns the GPU work that its thread launches while it is open, whenever that work runs. When
    nothing is being traced it does nothing.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f'annotate takes a name, as in @annotate("step"), not {name!r}')
        self._name = name
        self._open: list[tuple[int, int]] = []  # Several threads may be inside one object.

    def __enter__(self) -> None:
        self._open.append((threading.get_ident(), start_range(self._name)))

    def __exit__(self, *exception: object) -> None:
        # A generator may be resumed on another thread, and then closes the newest.
        thread, entries = threading.get_ident(), self._open[::-1]
        entry = next((entry for entry in entries if entry[0] == thread), entries[0])
        self._open.remove(entry)
        end_range(entry[1])

    def __call__(self, function: _Function) -> _Function:
        name = self._name

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            with annotate(name):
                return await function(*args, **kwargs)

        def calling(*args: Any, **kwargs: Any) -> Any:
            range_id = start_range(name)
            try:
                return function(*args, **kwargs)
            finally:
                end_range(range_id)

        wrapper = awaiting if inspect.iscoroutinefunction(function) else calling
        return cast(_Function, functools.wraps(function)(wrapper))
