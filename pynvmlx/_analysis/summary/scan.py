"""Read a job one batch at a time, and feed each batch to every accumulator."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from pynvmlx._analysis.summary import workers
from pynvmlx._analysis.summary.order import Position, batch_order, parts_of
from pynvmlx._analysis.summary.workers import Slot
from pynvmlx._analysis.work import Communication, Work
from pynvmlx._base import progress
from pynvmlx._model.arrays import groups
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
        self.sampled: list[Any] = []

    def add(self, batch: Batch) -> None:
        """Called once for each batch: host by host, and within a host in order of time."""

    def before_samples(self) -> None:
        """Called once after the last batch, if `needs_samples` is set."""

    def summarize_samples(self, device: int, samples: Table) -> Any:
        """Called for each GPU after that.

        It may run in another process, so only what it returns is kept, in `sampled`.
        """

    def end_pass(self) -> bool:
        """Return False to get every batch once more, through `add_again`."""
        return True

    def add_again(self, batch: Batch) -> None:
        raise NotImplementedError

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        """What the coming pass changes, if it may be split among cores. None keeps it on one.

        A part then sees only its own processes, as if they were all that their hosts have. Parts
        share no GPU.
        """
        return None if is_again or type(self).add is not Accumulator.add else []

    def table(self) -> Table:
        """The view's rows, which JSON and CSV hold. A missing value is -1, NaN or None."""
        raise NotImplementedError


_A = TypeVar("_A", bound=Accumulator)
_Consumers = Sequence[Callable[[Batch], None]]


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
        self._parts: list[list[Position]] = []

    def accumulator(self, kind: type[_A]) -> _A:
        """Return the one accumulator of this class, so that views can share a computation."""
        if kind not in self.accumulators:
            self.accumulators[kind] = kind(self)
        found: _A = self.accumulators[kind]
        return found

    def _feed(self, order: Iterable[Position], consumers: _Consumers) -> None:
        for process, window, next_ns in order:
            tables = self.batches.of_process(process, window)
            batch = Batch(process, tables, window, next_ns, self._communication)
            for consume in consumers:
                consume(batch)
            del batch, tables  # Otherwise they stay in memory while the next batch is read.

    def _problems(self) -> tuple[dict[str, int], list[str]]:
        metadata = self.batches.metadata
        return dict(metadata.losses), list(metadata.notes)

    def _feed_part(
        self,
        part: list[Position],
        consumers: _Consumers,
        slots: list[Slot],
        on_batch: Callable[[], object],
    ) -> tuple[Any, ...]:
        gpus: set[int] = set()

        def note(batch: Batch) -> None:
            for devices in batch.work.device, batch.tables.rows["unfinished"]["device"]:
                gpus.update(device for device, _ in groups(devices) if device >= 0)
            on_batch()

        self._feed(part, [*consumers, note])
        values = (getattr(slot.owner, slot.name) for slot in slots)
        # Pickle cannot take the function of a defaultdict.
        plain = [dict(v) if isinstance(v, collections.defaultdict) else v for v in values]
        return gpus, self._problems(), plain

    def _feed_in_parts(
        self, pending: list[Accumulator], consumers: _Consumers, number: int
    ) -> bool:
        """Return False, with nothing changed, if the pass has to be made by this process."""
        slots = workers.together(each.gathers(is_again=number > 1) for each in pending)
        if slots is None:
            return False
        tasks = [functools.partial(self._feed_part, part, consumers, slots) for part in self._parts]
        done, total = itertools.count(1), sum(map(len, self._parts))
        task = "Reading the rows" + f" (pass {number})" * (number > 1)
        results = workers.results_of(tasks, lambda: progress.report(task, next(done), total))
        if results is None:
            return False
        gpus, problems, values = zip(*results, strict=True)
        shares_gpus = len(set().union(*gpus)) < sum(map(len, gpus))
        if shares_gpus or any(each != self._problems() for each in problems):
            return False
        for (owner, name, join), *of_parts in zip(slots, *values, strict=True):
            setattr(owner, name, functools.reduce(join, of_parts, getattr(owner, name)))
        return True

    def _summarize_samples(
        self, samplers: list[Accumulator], devices: Iterable[int], on_gpu: Callable[[], object]
    ) -> tuple[Any, list[Any]]:
        found = []
        for device in devices:
            samples = self.batches.samples_of(device)
            found.append([each.summarize_samples(device, samples) for each in samplers])
            del samples
            on_gpu()
        return self._problems(), found

    def _feed_samples(self, samplers: list[Accumulator]) -> None:
        for accumulator in samplers:
            accumulator.before_samples()
        summarize = functools.partial(self._summarize_samples, samplers)
        total, results = len(self.batches.metadata.rows["devices"]), None
        if (count := min(len(self._parts), total)) > 1:
            parts, done = np.array_split(np.arange(total), count), itertools.count(1)
            results = workers.results_of(
                [functools.partial(summarize, part.tolist()) for part in parts],
                lambda: progress.report("Reading the samples", next(done), total),
            )
        if results is None or any(problems != self._problems() for problems, _ in results):
            results = [summarize(range(total), lambda: None)]
        for index, accumulator in enumerate(samplers):
            accumulator.sampled = [of_gpu[index] for _, found in results for of_gpu in found]

    def _pass(self, pending: list[Accumulator], number: int) -> None:
        consumers = [each.add_again if number > 1 else each.add for each in pending]
        if not (self._parts and self._feed_in_parts(pending, consumers, number)):
            self._parts = []
            self._feed(batch_order(self.batches), consumers)

    def run(self, order: Iterable[Position] | None = None) -> None:
        pending: list[Accumulator] = list(self.accumulators.values())
        if order:
            self._feed(order, [each.add for each in pending])
        else:
            self._parts = parts_of(self.batches, workers.count())
            self._pass(pending, 1)
        if samplers := [each for each in pending if each.needs_samples]:
            self._feed_samples(samplers)
        # Reading finds damage, so the losses are final now. A further pass must not add to them.
        (self.losses, self.notes), passes = self._problems(), itertools.count(2)
        while pending := [each for each in pending if not each.end_pass()]:
            self._pass(pending, next(passes))
