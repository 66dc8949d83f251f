"""Make, join and renumber large tables with few passes over their memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model.arrays import run_starts
from pynvmlx._model.tables import Table

_BLOCK_ROWS = 2**13


def unknown(dtype: np.dtype[np.void], size: int) -> Table:
    """Return rows in which every integer column is -1."""
    return np.full(size * dtype.itemsize, -1, np.int8).view(dtype)


def blocks(rows: Table) -> Iterator[Table]:
    """Yield at least one block. Each fits in the CPU cache, so several passes over it are cheap."""
    return (rows[at : at + _BLOCK_ROWS] for at in range(0, max(len(rows), 1), _BLOCK_ROWS))


def joined(batches: list[Table]) -> Table:
    """Concatenate and empty the list, freeing each batch so that no row is held twice."""
    end = sum(map(len, batches))
    rows = np.empty(end, batches[0].dtype)
    while batches:
        batch = batches.pop()
        rows[end - len(batch) : end] = batch
        end -= len(batch)
    return rows


def distinct(keys: NDArray[Any]) -> list[int]:
    """Return the distinct keys in ascending order."""
    keys = np.ascontiguousarray(keys)
    if len(keys) == 0 or (keys == keys[0]).all():
        return list(keys[:1].tolist())
    keys = np.sort(keys)
    return list(keys[run_starts(keys)].tolist())


def renumbered(keys: NDArray[Any], number: Callable[[int], int]) -> NDArray[np.int32]:
    """Map each key through `number`, which is called once per distinct key, in ascending order."""
    keys = np.ascontiguousarray(keys)
    different = distinct(keys)
    numbers = np.array(list(map(number, different)), np.int32)
    if len(different) == 1:
        return numbers.repeat(len(keys))
    return numbers[np.searchsorted(np.array(different, keys.dtype), keys)]
