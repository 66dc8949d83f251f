"""Tell the user, once, of each kind of loss."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterable, Mapping

from pynvmlx._base.errors import LossWarning

#: Each key of `Trace.losses`, and what to say of it.
KINDS = {
    "dropped": "{} records were dropped for lack of memory, or after an error in CUDA or CUPTI",
    "no_timestamps": "{} records have no timestamps, because CUPTI's buffers on the GPU were full",
    "unfinished": "{} GPU operations had not finished (see Trace.unfinished; raise timeout)",
    "held_back": "{} GPU records are missing, because CUPTI held them behind a running kernel",
    "over_max_bytes": "{} rows did not fit (raise max_bytes, or read more often)",
    "host_events": "{} launches or ranges were dropped, as too many waited (unclosed ranges?)",
    "stacks_dropped": "{} launches or samples have no stack, as there were too many different ones",
    "stacks_torn": "{} samples of stacks changed while they were read, so their time has no line",
    "pc_samples_dropped": "{} PC samples were dropped, as the GPU could not store them in time",
    "samples_missed": "{} ticks were missed (lower hz, or leave a CPU core free)",
    "samples_overwritten": "{} samples were overwritten unread (raise max_bytes, or read sooner)",
    "sample_errors": "{} queries failed, so some values are NaN or missing",
    "unwritten": "{} rows were dropped, as the file system was full or did not keep up",
    "cut_short": "{} of the processes got cut short or had not ended, so the end is missing",
    "untraced": "{} of the processes could not be traced",
    "damaged": "{} of the recording's parts could not be read, being cut off or damaged",
}


def warn_at_caller(message: str, category: type[Warning]) -> None:
    """Warn, naming the nearest line outside this package."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(f"pynvmlx: {message}", category, stacklevel=level)


def yielding_to(exception: object) -> contextlib.AbstractContextManager[None]:
    """While `exception` propagates, keep a warning that is set to raise from replacing it."""
    return contextlib.suppress(Warning) if exception else contextlib.nullcontext()


def describe(kind: str, count: int) -> str:
    unknown = f"{count:,} losses are of the kind {kind!r}, which only a later pynvmlx knows"
    return KINDS[kind].format(f"{count:,}") if kind in KINDS else unknown


class LossReporter:
    def __init__(self) -> None:
        self._reported: set[str] = set()

    def report(self, losses: Mapping[str, int], notes: Iterable[str] = ()) -> None:
        for note in notes:
            if note not in self._reported:
                self._reported.add(note)
                warn_at_caller(note, LossWarning)
        for kind, count in losses.items():
            if count and kind not in self._reported:
                self._reported.add(kind)
                warn_at_caller(describe(kind, count), LossWarning)
