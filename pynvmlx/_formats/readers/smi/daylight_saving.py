"""Read in another zone than its own, a log gains or loses an hour when clocks are changed."""

import numpy as np

from pynvmlx._formats.readers.shared.request import LogOptions
from pynvmlx._formats.readers.smi.sheet import Sheet
from pynvmlx._formats.readers.smi.times import error_at, is_local
from pynvmlx._model.arrays import Integers, groups

# In every zone clocks are changed at a whole quarter of an hour.
_QUARTER_NS = 15 * 60 * 10**9


def _after_a_change(times: Integers, quarters: int) -> Integers:
    """The places of the times that would follow as usual, had the clock not been moved so far."""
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
    # A gap of just an hour may be a true one, so there a zone that the user gives is trusted.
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
