"""Timing, and figures with their confidence intervals."""

import contextlib
import os
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

_RESAMPLES = 5000


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


class Estimate(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float

    def formatted(self, form: str = "{:.3f}") -> str:
        return f"{form} ({form} to {form})".format(*self)


def alternate(variants: Sequence[T], rounds: int) -> Iterator[tuple[int, T]]:
    """Yield each item once a round, in a shuffled order, so that drift favours none."""
    shuffler = random.Random(0)
    for number in range(rounds):
        for variant in shuffler.sample(variants, len(variants)):
            yield number, variant


@contextlib.contextmanager
def pinned(core: int) -> Iterator[None]:
    """Only this thread is pinned, and only meanwhile: a thread started then would inherit it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    yield
    os.sched_setaffinity(0, cores)


def pinned_seconds(work: Callable[[], object]) -> float:
    with pinned(max(os.sched_getaffinity(0))):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start


def resident_bytes(field: str, pid: int | str = "self") -> int:
    """VmRSS is what a process holds now, and VmHWM the most that it has held."""
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def _from_resamples(value: float, resampled: Any) -> Estimate:
    return Estimate(value, *np.percentile(resampled, [2.5, 97.5]))


def estimate(values: Any, *, over: Any = (1.0,), statistic: Any = np.median) -> Estimate:
    """statistic(values) / statistic(over), and its bootstrap interval."""
    generator = np.random.default_rng(0)
    above, below = (generator.choice(x, (_RESAMPLES, len(x))) for x in (values, over))
    resampled = statistic(above, axis=1) / statistic(below, axis=1)
    return _from_resamples(statistic(values) / statistic(over), resampled)


def interval(values: Any, *, form: str = "{:.3f}", **options: Any) -> str:
    return estimate(values, **options).formatted(form)


def interval_across_processes(values: Any, *, over: Any) -> str:
    """The ratio of the means of two tables, with a row for each process and a column for each turn.

    The turns of one process are correlated, so the bootstrap draws processes, and then their turns.
    """
    generator = np.random.default_rng(0)

    def means(table: Any) -> Any:
        processes, turns = np.shape(table)
        rows = generator.integers(processes, size=(_RESAMPLES, processes, 1))
        columns = generator.integers(turns, size=(_RESAMPLES, processes, turns))
        return np.asarray(table)[rows, columns].mean(axis=(1, 2))

    ratio = np.mean(values) / np.mean(over)
    return _from_resamples(ratio, means(values) / means(over)).formatted()


def show(label: str, figure: str) -> None:
    print(f"  {label:<58}{figure}", flush=True)
