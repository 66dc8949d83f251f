"""Read a job one batch at a time, and feed each batch to every accumulator."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pynvmlx._analysis.work import Communication, Work
from pynvmlx._model.arrays import NEVER
from pynvmlx._model.batches import Batches, Window
from pynvmlx._model.tables import Table, Tables

if TYPE_CHECKING:
    from pynvmlx._analysis.steps.finder import Steps


class StepChoice(NamedTuple):
    """`--range` and `--skip`."""

    range: str | None = None
    skip: int = 0


AUTOMATIC = StepChoice()


@dataclass
class Batch:
    """The rows of one process that start in one time window."""

    process: int
    tables: Tables
    window: Window
    #: No later batch of this host has a row that starts before this. NEVER in the host's last.
    next_ns: int
    communication: Communication

    @functools.cached_property
    def work(self) -> Work:
        return Work(self.tables, self.communication)


class Accumulator:
    """Sums over batches. Keep no reference to a batch, or memory grows with the job's size."""

    needs_samples = False

    def __init__(self, scan: "Scan") -> None:
        # A reference to the scan would be a cycle, which delays the freeing of the job's rows.
        self.batches, self.metadata = scan.batches, scan.batches.metadata

    def add(self, batch: Batch) -> None:
        """Called once for each batch: host by host, and within a host in order of time."""

    def add_samples(self, device: int, samples: Table) -> None:
        """Called once for each GPU after the last batch, if `needs_samples` is set."""

    def end_pass(self) -> bool:
        """Return False to get every batch once more, through `add_again`."""
        return True

    def add_again(self, batch: Batch) -> None:
        raise NotImplementedError

    def table(self) -> Table:
        """The view's rows, which JSON and CSV hold. A missing value is -1, NaN or None."""
        raise NotImplementedError


_A = TypeVar("_A", bound=Accumulator)
#: The `process`, `window` and `next_ns` of a batch.
_Position = tuple[int, Window, int]


def batch_order(batches: Batches) -> Iterator[_Position]:
    """Order the batches by host, then by time window, and then by the start of their process."""
    processes = batches.metadata.rows["processes"]
    hosts, starts = processes["host"].tolist(), processes["start_ns"].tolist()
    order = sorted(range(len(processes)), key=lambda process: (hosts[process], starts[process]))
    for _, group in itertools.groupby(order, hosts.__getitem__):
        members = list(group)
        following = [*(starts[process] for process in members[1:]), NEVER]
        for first, end in itertools.pairwise([-NEVER, *batches.cuts(members), NEVER]):
            for process, next_ns in zip(members, following, strict=True):
                yield process, (first, end), min(max(next_ns, first), end)


class Scan:
    """Ask for accumulators with `accumulator`, call `run`, and then read their results."""

    def __init__(
        self,
        batches: Batches,
        *,
        libraries: bool = False,
        merges_ranges: bool = True,
        step_choice: StepChoice = AUTOMATIC,
        steps: "Steps | None" = None,
    ) -> None:
        """Pass `steps` if they are known already, as they are if the batches have only those."""
        self.step_choice, self.steps = step_choice, steps
        self.batches, self.libraries, self.merges_ranges = batches, libraries, merges_ranges
        self.accumulators: dict[type[Accumulator], Any] = {}
        self._communication = Communication(batches.metadata.names)

    def accumulator(self, kind: type[_A]) -> _A:
        """Return the one accumulator of this class, so that views can share a computation."""
        if kind not in self.accumulators:
            self.accumulators[kind] = kind(self)
        found: _A = self.accumulators[kind]
        return found

    def _feed(self, order: Iterable[_Position], consumers: list[Callable[[Batch], None]]) -> None:
        for process, window, next_ns in order:
            tables = self.batches.of_process(process, window)
            batch = Batch(process, tables, window, next_ns, self._communication)
            for consume in consumers:
                consume(batch)
            del batch, tables  # Otherwise they stay in memory while the next batch is read.

    def run(self, order: Iterable[_Position] | None = None) -> None:
        pending: list[Accumulator] = list(self.accumulators.values())
        self._feed(order or batch_order(self.batches), [each.add for each in pending])
        if samplers := [each for each in pending if each.needs_samples]:
            for device in range(len(self.batches.metadata.rows["devices"])):
                samples = self.batches.samples_of(device)
                for accumulator in samplers:
                    accumulator.add_samples(device, samples)
                del samples
        # Reading finds damage, so the losses are final now. A further pass must not add to them.
        metadata = self.batches.metadata
        self.losses, self.notes = dict(metadata.losses), list(metadata.notes)
        while pending := [each for each in pending if not each.end_pass()]:
            self._feed(batch_order(self.batches), [each.add_again for each in pending])
