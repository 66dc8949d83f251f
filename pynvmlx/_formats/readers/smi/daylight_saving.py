"""Detect a log that gains or loses an hour because it is read in the wrong time zone."""

import numpy as np

from pynvmlx._formats.readers.shared.request import LogOptions
from pynvmlx._formats.readers.smi.sheet import Sheet
from pynvmlx._formats.readers.smi.times import error_at, is_local
from pynvmlx._model.arrays import Integers, groups

# In every time zone, clocks change on a multiple of 15 minutes.
_QUARTER_NS = 15 * 60 * 10**9


def _after_a_change(times: Integers, quarters: int) -> Integers:
    """Return the indices where the time jumps by `quarters` quarter hours plus a normal step."""
    steps = np.diff(times)
    forward = steps[steps > 0]
    # Rows that a spreadsheet has sorted by something else step back all the time.
    if len(forward) < 2 or np.count_nonzero(steps < 0) > 1 + len(forward) // 10:
        return np.empty(0, np.int64)
    usual = int(np.median(forward))
    is_odd = (steps < 0) | (steps > 4 * usual)
    is_on_the_quarter = np.diff(times // _QUARTER_NS) > quarters
    is_explained = steps - quarters * _QUARTER_NS <= 2 * usual
    return np.flatnonzero(is_odd & is_on_the_quarter & is_explained) + 1


def check(sheet: Sheet, options: LogOptions, times: Integers, gpus: Integers) -> None:
    # A one-hour gap may be real, so it is accepted if the user gave the time zone.
    changes = {"back": -4} | ({} if options.timezone else {"forward": 4})
    timed = np.flatnonzero(times >= 0)
    for _, members in groups(gpus[timed]):
        rows, column = timed[members], sheet.columns["timestamp"]
        for way, quarters in changes.items():
            for row in rows[_after_a_change(times[rows], quarters)][:1].tolist():
                if is_local(text := list(column.texts)[column.ids[row]]):
                    raise error_at(
                        sheet.lines[row],
                        text,
                        f"shows that the clock steps {way} by an hour, as for daylight saving "
                        "time in another zone. Give the log's own zone, as with --timezone "
                        "Europe/Berlin or with load(timezone=...)",
                    )
