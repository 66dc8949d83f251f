"""Find CuPy's memory pool, and follow the most that it has had in use."""

import collections
import contextlib
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from pynvmlx._native import discovery


def is_pool(candidate: Any) -> bool:
    return not isinstance(candidate, type) and all(
        hasattr(candidate, method) for method in ("used_bytes", "total_bytes")
    )


def current(cupy: Any) -> Any:
    """The pool that this thread's arrays come from; None if its allocator is not a pool's."""
    owner = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return owner if is_pool(owner) else None


def on_device(cupy: Any, index: int) -> contextlib.AbstractContextManager[Any]:
    """A pool answers only for the current device. Selecting one creates a CUDA context on it."""
    if index == cupy.cuda.get_device_id():
        return contextlib.nullcontext()
    selection: contextlib.AbstractContextManager[Any] = cupy.cuda.Device(index)
    return selection


class _Tap:
    """An allocator that passes each request to a pool's, and notes the level afterwards.

    Only an allocation raises the level, so no peak escapes it. A MemoryHook would miss those of
    other threads and of a MemoryAsyncPool, and costs four Python calls an array instead of one.
    """

    def __init__(self, cuda: Any, allocator: Callable[[int], Any], pool: Any) -> None:
        self._cuda, self._allocator = cuda, allocator
        self.__self__ = pool  # As on the bound method that it replaces.
        self.readers: weakref.WeakSet[PoolPeaks] = weakref.WeakSet()
        self.devices_seen: set[int] = set()
        self._highest: dict[int, int] = collections.defaultdict(int)

    def __call__(self, size: int) -> Any:
        if not self.readers:  # They were never closed, or could not withdraw it then.
            self.withdraw()
        pointer = self._allocator(size)
        used, device = self.__self__.used_bytes(), pointer.device_id
        if used > self._highest[device]:
            self._highest[device] = used
        return pointer

    def withdraw(self) -> None:
        """Give CuPy its allocator back, unless the program has set another."""
        if self._cuda.get_allocator() is self:
            with contextlib.suppress(ValueError):  # Inside using_allocator.
                self._cuda.set_allocator(self._allocator)

    def hand_out(self) -> None:
        """Give every reader the peaks since the last time."""
        highest, self._highest = self._highest, collections.defaultdict(int)
        for device, used in list(highest.items()):
            self.devices_seen.add(device)
            for reader in self.readers:
                reader.note(device, used)


class PoolPeaks:
    """The most bytes that CuPy's pool has had in use on some GPUs. It never imports CuPy."""

    def __init__(self, indices: Sequence[int]) -> None:
        self._indices = indices
        self._tap: _Tap | None = None
        self._peaks: dict[int, int] = {}
        self._begin()

    def note(self, device: int, used: int) -> None:
        self._peaks[device] = max(used, self._peaks.get(device, 0))

    def take(self) -> list[float]:
        """Each GPU's peak since the last call; NaN if the pool was not followed throughout."""
        if self._tap and self._cupy.cuda.get_allocator() is self._tap:
            self._tap.hand_out()
            self._note_levels(self._tap)
        else:
            self._peaks.clear()
        peaks = [float(self._peaks.get(index, math.nan)) for index in self._indices]
        self._begin()
        return peaks

    def close(self) -> None:
        tap, self._tap = self._tap, None
        if tap:
            tap.readers.discard(self)
            if not tap.readers:
                tap.withdraw()

    def _begin(self) -> None:
        self._cupy: Any = sys.modules.get("cupy")
        tap = self._find_tap()
        if tap is not self._tap:
            self.close()
            self._tap = tap
            if tap:
                tap.hand_out()  # What came before belongs to the other readers alone.
                tap.readers.add(self)
        self._peaks.clear()
        if tap:
            self._note_levels(tap)

    def _find_tap(self) -> _Tap | None:
        cupy = self._cupy
        if cupy is None or (pool := current(cupy)) is None:
            return None
        allocator = cupy.cuda.get_allocator()
        if isinstance(allocator, _Tap):
            return allocator
        tap = _Tap(cupy.cuda, allocator, pool)
        tap.readers.add(self)  # Or another thread's allocation would withdraw it at once.
        try:
            cupy.cuda.set_allocator(tap)
        except ValueError:  # CuPy refuses inside using_allocator.
            return None
        return tap

    def _note_levels(self, tap: _Tap) -> None:
        # Asking would initialise CUDA, after which a trainer could not fork its workers.
        if not (discovery.cuda_devices() and self._cupy.cuda.is_available()):
            return
        # Asking about a GPU that the program leaves alone would create a context there.
        in_use = tap.devices_seen | {self._cupy.cuda.get_device_id()}
        for index in in_use.intersection(self._indices):
            with on_device(self._cupy, index):
                self.note(index, tap.__self__.used_bytes())
