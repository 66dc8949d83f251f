"""Find CuPy's memory pool, and track its peak usage."""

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
    """Return the pool that this thread allocates from, or None if its allocator is not a pool."""
    owner = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return owner if is_pool(owner) else None


def on_device(cupy: Any, index: int) -> contextlib.AbstractContextManager[Any]:
    """A pool answers only for the current device. Selecting one creates a CUDA context on it."""
    if index == cupy.cuda.get_device_id():
        return contextlib.nullcontext()
    selection: contextlib.AbstractContextManager[Any] = cupy.cuda.Device(index)
    return selection


class _TrackingAllocator:
    """An allocator that wraps a pool's allocator, and records the pool's usage after each call.

    Only an allocation raises the usage, so no peak is missed. A MemoryHook would miss other threads
    and a MemoryAsyncPool, and costs four Python calls per array instead of one.
    """

    def __init__(self, cuda: Any, allocator: Callable[[int], Any], pool: Any) -> None:
        self._cuda, self._allocator = cuda, allocator
        self.__self__ = pool  # As on the bound method that it replaces.
        self.readers: weakref.WeakSet[PoolPeaks] = weakref.WeakSet()
        self.devices_seen: set[int] = set()
        self._highest: dict[int, int] = collections.defaultdict(int)

    def __call__(self, size: int) -> Any:
        if not self.readers:  # They were garbage collected, or could not uninstall this wrapper.
            self.uninstall()
        pointer = self._allocator(size)
        used, device = self.__self__.used_bytes(), pointer.device_id
        if used > self._highest[device]:
            self._highest[device] = used
        return pointer

    def uninstall(self) -> None:
        """Give CuPy its allocator back, unless the program has set another."""
        if self._cuda.get_allocator() is self:
            with contextlib.suppress(ValueError):  # Inside using_allocator.
                self._cuda.set_allocator(self._allocator)

    def publish_peaks(self) -> None:
        """Give every reader the peaks since the previous call."""
        highest, self._highest = self._highest, collections.defaultdict(int)
        for device, used in list(highest.items()):
            self.devices_seen.add(device)
            for reader in self.readers:
                reader.note(device, used)


class PoolPeaks:
    """Tracks the peak bytes in use in CuPy's pool on some GPUs. It never imports CuPy."""

    def __init__(self, indices: Sequence[int]) -> None:
        self._indices = indices
        self._tracker: _TrackingAllocator | None = None
        self._peaks: dict[int, int] = {}
        self._begin()

    def note(self, device: int, used: int) -> None:
        self._peaks[device] = max(used, self._peaks.get(device, 0))

    def take(self) -> list[float]:
        """Return each GPU's peak since the last call, or NaN if tracking was interrupted."""
        if self._tracker and self._cupy.cuda.get_allocator() is self._tracker:
            self._tracker.publish_peaks()
            self._note_levels(self._tracker)
        else:
            self._peaks.clear()
        peaks = [float(self._peaks.get(index, math.nan)) for index in self._indices]
        self._begin()
        return peaks

    def close(self) -> None:
        tracker, self._tracker = self._tracker, None
        if tracker:
            tracker.readers.discard(self)
            if not tracker.readers:
                tracker.uninstall()

    def _begin(self) -> None:
        self._cupy: Any = sys.modules.get("cupy")
        tracker = self._find_tracker()
        if tracker is not self._tracker:
            self.close()
            self._tracker = tracker
            if tracker:
                tracker.publish_peaks()  # Earlier peaks belong only to the other readers.
                tracker.readers.add(self)
        self._peaks.clear()
        if tracker:
            self._note_levels(tracker)

    def _find_tracker(self) -> _TrackingAllocator | None:
        cupy = self._cupy
        if cupy is None or (pool := current(cupy)) is None:
            return None
        allocator = cupy.cuda.get_allocator()
        if isinstance(allocator, _TrackingAllocator):
            return allocator
        tracker = _TrackingAllocator(cupy.cuda, allocator, pool)
        tracker.readers.add(self)  # Otherwise another thread's allocation would uninstall it.
        try:
            cupy.cuda.set_allocator(tracker)
        except ValueError:  # CuPy refuses inside using_allocator.
            return None
        return tracker

    def _note_levels(self, tracker: _TrackingAllocator) -> None:
        # Querying the pool would initialize CUDA, after which a trainer cannot fork its workers.
        if not (discovery.cuda_devices() and self._cupy.cuda.is_available()):
            return
        # Querying a GPU that the program does not use would create a CUDA context on it.
        in_use = tracker.devices_seen | {self._cupy.cuda.get_device_id()}
        for index in in_use.intersection(self._indices):
            with on_device(self._cupy, index):
                self.note(index, tracker.__self__.used_bytes())
