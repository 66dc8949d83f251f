"""Read parts of a job in forked processes, and gather what each has summed.

Threads would gain nothing, because reading and summing hold the GIL most of the time.
"""

import contextlib
import os
import pickle
import select
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import IO, Any, NamedTuple, NoReturn

from pynvmlx._base import progress

#: Each holds a batch, and more gain little.
_MOST_WORKERS = 16
#: A worker writes the first after each batch, and the second before its result.
_BATCH, _RESULT = b".", b"="
_ALLOWED = ContextVar("workers", default=1)

#: It gets the value so far and a later part's, and returns the two together.
Join = Callable[[Any, Any], Any]


class Slot(NamedTuple):
    """An attribute that a pass changes, and that is needed after it."""

    owner: object
    name: str
    join: Join


def slots(owner: object, **joins: Join) -> list[Slot]:
    """Every part starts from the present values, so one that is added up must still be empty."""
    return [Slot(owner, name, join) for name, join in joins.items()]


def together(each: Iterable[list[Slot] | None]) -> list[Slot] | None:
    """A pass can be split only if all that take part in it can."""
    found: list[Slot] = []
    for own in each:
        if own is None:
            return None
        found += own
    return found


def by_key(join: Join) -> Join:
    """The join of two dictionaries whose keys may be the same."""

    def join_items(ours: dict[Any, Any], theirs: dict[Any, Any]) -> dict[Any, Any]:
        for key, value in theirs.items():
            ours[key] = join(ours[key], value) if key in ours else value
        return ours

    return join_items


@contextlib.contextmanager
def allowed() -> Iterator[None]:
    """Let scans use the cores. Only a command may: a user's process may have CUDA, or locks."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    token = _ALLOWED.set(min(cores, _MOST_WORKERS))
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def count() -> int:
    return _ALLOWED.get()


#: It calls its argument after each batch, and returns anything that can be pickled.
Task = Callable[[Callable[[], object]], Any]


@contextlib.contextmanager
def _interrupts_put_off() -> Iterator[None]:
    """Ctrl-C in the handlers of a fork would print a traceback. A worker never leaves this."""
    pressed: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def _work(task: Task, output: IO[bytes], inputs: list[IO[bytes]]) -> NoReturn:
    try:
        for each in inputs:  # So that writing fails, and this process ends, if its parent has.
            each.close()
        with progress.shown_by(lambda text: None):
            result = task(lambda: os.write(output.fileno(), _BATCH))
        output.write(_RESULT)
        pickle.dump(result, output, pickle.HIGHEST_PROTOCOL)
        output.flush()
    finally:
        os._exit(0)


def results_of(tasks: Sequence[Task], on_batch: Callable[[], None]) -> list[Any] | None:
    """Run each task in a process. None if one fails, since the caller can do it all by itself."""
    inputs: list[IO[bytes]] = []
    pids, results = [], {}
    try:
        with _interrupts_put_off():
            for task in tasks:
                reading, writing = os.pipe()
                inputs.append(os.fdopen(reading, "rb"))
                with os.fdopen(writing, "wb") as output:
                    pids.append(os.fork() or _work(task, output, inputs))
        while waiting := [each for each in inputs if each not in results]:
            for each in select.select(waiting, [], [])[0]:
                if os.read(each.fileno(), 1) == _BATCH:
                    on_batch()
                else:
                    results[each] = pickle.load(each)
        return [results[each] for each in inputs]
    except (OSError, EOFError, pickle.UnpicklingError):
        return None
    finally:
        for pid in pids:
            # They are gone already if the command was started with SIGCHLD ignored.
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        for each in inputs:
            each.close()
