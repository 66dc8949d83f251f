"""Stretches of a GPU's time that are charged to a cause, and their sums."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.findings.places import NOWHERE
from pynvmlx._model.arrays import NEVER, Integers

#: What happens less often is not in a loop.
LEAST_REPEATS = 5
_DENSE_KEYS = 2**20


class Cause(enum.IntEnum):
    #: A gap of starting up or compiling. It is no part of the steady time.
    ONE_OFF = 0
    IDLE = enum.auto()
    LAUNCH = enum.auto()
    SYNC = enum.auto()
    ALLOCATION = enum.auto()
    PAGEABLE = enum.auto()
    UNDERFILL = enum.auto()
    #: A gap before work that was launched already. The recording does not show what it waited for.
    QUEUED = enum.auto()


class Charges(NamedTuple):
    """Columns of one length, for gaps or for work."""

    start_ns: Integers
    end_ns: Integers
    device: NDArray[Any]
    cause: NDArray[Any]
    #: The line of a launch, and that where stack samples found the host.
    place: NDArray[Any]
    sampled: NDArray[Any]
    #: Each cause has its own use for these. Charges are told apart by the first, such as a
    #: `name_id`, and the second is summed.
    detail: NDArray[Any]
    amount: NDArray[Any]

    def take(self, which: Any) -> "Charges":
        return Charges(*(column[which] for column in self))


def charged(start_ns: Integers, end_ns: Integers, device: NDArray[Any], **more: Any) -> Charges:
    """A column may be given as one value."""
    given = {"cause": -1, "place": NOWHERE, "sampled": NOWHERE, "detail": -1, "amount": 0} | more
    kinds = {"cause": np.int8, "amount": np.int64}
    rest = {name: np.full(len(device), v, kinds.get(name, np.int32)) for name, v in given.items()}
    return Charges(start_ns, end_ns, device, **rest)


class Key(NamedTuple):
    cause: int
    #: The number of binary digits in the cost, by which rare long ones are told from the usual.
    magnitude: int
    place: int
    sampled: int
    detail: int


class Example(NamedTuple):
    """The least is the best: the costliest, and then the earliest."""

    negative_cost: int
    start_ns: int
    end_ns: int
    process: int


@dataclass
class Sum:
    count: int = 0
    ns: int = 0
    amount: int = 0
    example: Example = Example(1, -1, -1, -1)  # noqa: RUF009

    def add(self, other: "Sum") -> None:
        self.count += other.count
        self.ns += other.ns
        self.amount += other.amount
        self.example = min(self.example, other.example)


Ledger = dict[Key, Sum]


def total(entries: Iterable[Sum]) -> Sum:
    whole = Sum()
    for entry in entries:
        whole.add(entry)
    return whole


def _renumbered(keys: Integers, size: int) -> tuple[Integers, int]:
    if size > _DENSE_KEYS:
        distinct, numbers = np.unique(keys, return_inverse=True)
        return numbers, len(distinct)
    ranks = np.cumsum(np.bincount(keys) > 0)
    return ranks[keys] - 1, int(ranks[-1])


def _numbered(columns: list[NDArray[Any]]) -> tuple[Integers, int]:
    """A number from 0 for each different row, mostly without sorting, and how many there are."""
    keys, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        least = int(column.min())
        if (width := int(column.max()) - least + 1) > 1:
            if size * width > _DENSE_KEYS:
                keys, size = _renumbered(keys, size)
            keys, size = keys * width + (column - least), size * width
    return _renumbered(keys, size)


def enter(ledger: Ledger, process: int, charges: Charges, costs: Integers) -> None:
    if len(costs) == 0:
        return
    magnitudes = np.frexp(costs)[1]
    columns = [charges.cause, magnitudes, charges.place, charges.sampled, charges.detail]
    numbers, size = _numbered(columns)
    totals, amounts, most = np.zeros((3, size), np.int64)
    np.add.at(totals, numbers, costs)
    np.add.at(amounts, numbers, charges.amount)
    np.maximum.at(most, numbers, costs)
    best = np.flatnonzero(costs == most[numbers])
    for times in charges.start_ns, charges.end_ns:
        earliest = np.full(size, NEVER)
        np.minimum.at(earliest, numbers[best], times[best])
        best = best[times[best] == earliest[numbers[best]]]
    rows = np.empty(size, np.intp)
    rows[numbers[best]] = best
    keys = zip(*(column[rows].tolist() for column in columns), strict=True)
    figures = np.bincount(numbers), totals, amounts, -most
    table = np.column_stack([*figures, charges.start_ns[rows], charges.end_ns[rows]]).tolist()
    for key, (count, ns, amount, cost, start, end) in zip(keys, table, strict=True):
        entry = Sum(count, ns, amount, Example(cost, start, end, process))
        ledger.setdefault(Key(*key), Sum()).add(entry)


def merge(ledger: Ledger, other: Ledger) -> None:
    for key, entry in other.items():
        ledger.setdefault(key, Sum()).add(entry)
