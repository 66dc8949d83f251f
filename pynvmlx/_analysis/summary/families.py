"""Merge ranges whose names differ only by an id into a family, which is one row of a table."""

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

from pynvmlx._model.batches import ALL_TIME, Batches, Window
from pynvmlx._model.tables import Table, Tables, name_array

_XLA_ID = re.compile(r"\b((?:program_id|unique_hlo_op_id) ?= ?)\d+")
# The ids of emit_nvtx. An operator has a `seq` in only some calls, so they are removed whole.
_PYTORCH_ID = re.compile(r", (?:(?:stashed )?seq|op_id) ?= ?\d+|, input_op_ids = \[[^=]*\]")
_LAST_NUMBER = re.compile(r"(?<!\d)\d+(?=\D*$)")
_MIN_NUMBERED = 10


def _without_ids(name: str) -> str:
    return _XLA_ID.sub(r"\1*", _PYTORCH_ID.sub("", name))


def range_families(calls: Mapping[str, int], processes: int) -> dict[str, str]:
    """Map names to families: those that differ in an id, or number a loop, as `step 17` does."""
    renamed, numbered = {}, collections.defaultdict(list)
    for name in calls:
        if (bare := _without_ids(name)) != name:
            renamed[name] = bare
        else:
            numbered[_LAST_NUMBER.sub("*", name)].append(name)
    for family, names in numbered.items():
        if len(names) >= _MIN_NUMBERED and all(calls[name] <= processes for name in names):
            renamed |= dict.fromkeys(names, family)
    return renamed


def names_of(name: str) -> tuple[str, str, str]:
    """Return a range's name, and those of the families that it may belong to."""
    return name, _without_ids(name), _LAST_NUMBER.sub("*", name)


def to_merge(rows: Table, processes: int) -> dict[str, str]:
    """Map a table's names to families. A range that is alone in its family keeps its name."""
    calls = dict(rows[["name", "count"]].tolist())
    families = range_families(calls, max(processes, 1))
    sizes = collections.Counter(families.get(name, name) for name in calls)
    return {name: family for name, family in families.items() if sizes[family] > 1}


class Merged:
    """Wraps batches, and renames each range to its family.

    Adding finished rows would be wrong: medians do not add, and ranges of a family may nest.
    """

    def __init__(self, batches: Batches, families: Mapping[str, str]) -> None:
        self._batches, names = batches, batches.metadata.names.tolist()
        self._names = name_array([*names, *sorted(set(families.values()) - set(names))])
        ids = {name: name_id for name_id, name in enumerate(self._names)}
        self._ids = np.array([ids[families.get(name, name)] for name in names])

    @property
    def metadata(self) -> Tables:
        return dataclasses.replace(self._batches.metadata, names=self._names)

    def cuts(self, processes: Sequence[int]) -> list[int]:
        return self._batches.cuts(processes)

    def of_process(self, process: int, window: Window = ALL_TIME) -> Tables:
        tables = self._batches.of_process(process, window)
        own, others = tables.rows["ranges"].copy(), tables.other_ranges.copy()
        for ranges in own, others:
            ranges["name_id"] = self._ids[ranges["name_id"]]
        rows = tables.rows | {"ranges": own}
        return dataclasses.replace(tables, rows=rows, other_ranges=others, names=self._names)

    def samples_of(self, device: int) -> Table:
        return self._batches.samples_of(device)
