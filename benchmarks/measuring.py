"""Timing, and figures with their confidence intervals."""

import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def alternate(contestants: Sequence[T], rounds: int) -> Iterator[tuple[int, T]]:
    """Each contestant once a round, in a shuffled order, so that drift favours none."""
    shuffler = random.Random(0)
    for number in range(rounds):
        for contestant in shuffler.sample(contestants, len(contestants)):
            yield number, contestant


def pinned_seconds(work: Callable[[], object]) -> float:
    """Only this thread is pinned, and only meanwhile: a thread started then would inherit it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    os.sched_setaffinity(0, cores)
    return seconds


def interval(
    values: Any, *, over: Any = (1.0,), statistic: Any = np.median, form: str = "{:.3f}"
) -> str:
    """statistic(values) / statistic(over), and its 95% bootstrap interval."""
    generator = np.random.default_rng(0)
    above, below = (generator.choice(x, (5000, len(x))) for x in (values, over))
    low, high = np.percentile(statistic(above, axis=1) / statistic(below, axis=1), [2.5, 97.5])
    return f"{form} ({form} to {form})".format(statistic(values) / statistic(over), low, high)


def show(label: str, figure: str) -> None:
    print(f"  {label:<58}{figure}", flush=True)
