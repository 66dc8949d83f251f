"""Read parts of a job in forked processes, and gather what each has summed.

Threads would gain nothing, because reading and summing hold the GIL most of the time.
"""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from pynvmlx._base import progress

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

#: Each holds a batch, and more gain little.
_MOST_WORKERS = 16
_BATCH, _RESULT = range(2)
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
Task = Callable[[Callable[[], None]], Any]


def _work(task: Task, output: Connection, inputs: list[Connection]) -> None:
    try:
        for each in inputs:  # So that sending fails, and this process ends, if its parent has.
            each.close()
        with progress.shown_by(lambda text: None):
            result = task(lambda: output.send(_BATCH))
        output.send(_RESULT)
        # As a message, a result would be in memory twice on both sides.
        with open(output.fileno(), "wb", closefd=False) as stream:
            pickle.dump(result, stream, pickle.HIGHEST_PROTOCOL)
    finally:
        os._exit(0)


def results_of(tasks: Sequence[Task], on_batch: Callable[[], None]) -> list[Any] | None:
    """Run each task in a process. None if one fails, since the caller can do it all by itself."""
    from multiprocessing import connection, get_context  # Most reports are spared these 20 ms.

    context, processes, results = get_context("fork"), [], {}
    inputs: list[Connection] = []
    try:
        for task in tasks:
            receiver, sender = context.Pipe(duplex=False)
            inputs.append(receiver)
            with sender:
                process = context.Process(target=_work, args=(task, sender, inputs))
                process.start()
            processes.append(process)
        while waiting := [each for each in inputs if each not in results]:
            for each in cast("list[Connection]", connection.wait(waiting)):
                if each.recv() == _BATCH:
                    on_batch()
                    continue
                with open(each.fileno(), "rb", closefd=False) as stream:
                    results[each] = pickle.load(stream)
        return [results[each] for each in inputs]
    except (OSError, EOFError, pickle.UnpicklingError):
        return None
    finally:
        for process in processes:
            process.kill()
            process.join()
        for each in inputs:
            each.close()
