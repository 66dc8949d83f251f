"""Ticks at absolute deadlines of the monotonic clock."""

import os
import select
import time
from collections.abc import Iterator


class Ticker:
    """Yields once per period until it is stopped, or only once if there is no period."""

    def __init__(self, period_ns: int | None) -> None:
        self.kept = self.missed = 0
        self._period_ns = period_ns
        # Not an Event: on Python 3.10 its timeout follows the wall clock.
        self._stopped, self._stopper = os.pipe()

    def stop(self) -> None:
        """Stop the ticks. Any thread may call this. The first tick always happens."""
        os.write(self._stopper, b"x")

    def __iter__(self) -> Iterator[None]:
        deadline_ns = time.monotonic_ns()
        while True:
            self.kept += 1
            yield
            if self._period_ns is None:
                return
            deadline_ns += self._period_ns
            is_stopped = self._sleep_until(deadline_ns)
            # A tick may be up to one period late. Earlier ones count as missed.
            passed = max(time.monotonic_ns() - deadline_ns, 0) // self._period_ns
            self.missed += passed
            deadline_ns += passed * self._period_ns
            if is_stopped:
                return

    def _sleep_until(self, deadline_ns: int) -> bool:
        while True:
            seconds = max(deadline_ns - time.monotonic_ns(), 0) / 1e9
            # Linux lets select oversleep by up to 0.5%, so a long wait is made in two.
            if select.select([self._stopped], [], [], seconds * (0.99 if seconds > 0.01 else 1))[0]:
                return True
            if time.monotonic_ns() >= deadline_ns:
                return False
