"""Read one GPU's row. Each query runs once, however many fields share it."""

import importlib
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from pynvmlx import nvml
from pynvmlx._base.errors import NVMLError
from pynvmlx._cli.query.field import Call, Field, FieldValue, Query
from pynvmlx._cli.query.problems import remark

SEPARATOR = ", "

# The GPU or driver lacks the feature. An old driver returns the last two for a newer query.
_ABSENT = (
    *(nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_FUNCTION_NOT_FOUND),
    *(nvml.ERROR_INVALID_ARGUMENT, nvml.ERROR_ARGUMENT_VERSION_MISMATCH),
)
_REFUSED = (*_ABSENT, nvml.ERROR_NO_PERMISSION, nvml.ERROR_DEPRECATED)
# A refused query can be slow, so it is retried only this often. It may succeed later, as after a
# change of MIG mode.
_REFUSAL_LASTS_S = 5.0


class Failure(NamedTuple):
    status: int


def header(fields: Sequence[Field]) -> str:
    return SEPARATOR.join(field.header for field in fields) + "\n"


class RowReader:
    def __init__(
        self, index: int, fields: Sequence[Field], has_units: bool, first_query: Query | None = None
    ) -> None:
        self.faults: set[int] = set()
        self._index, self._device = index, nvml.deviceGetHandleByIndex(index)
        wanted = [first_query, *(query for field in fields for query in field.queries)]
        queries = list(dict.fromkeys(filter(None, wanted)))
        # Results are stored by their query's index, which is faster than a dict.
        self._calls = [(n, query) for n, query in enumerate(queries) if isinstance(query, Call)]
        self._values = [(n, one) for n, one in enumerate(queries) if isinstance(one, FieldValue)]
        self._answers: list[Any] = [None] * len(queries)
        self._good_until = [0.0] * len(queries)
        self._columns = []
        for field in fields:
            suffix = f" {field.unit}" if has_units and field.unit else ""
            self._columns.append((field, list(map(queries.index, field.queries)), suffix))
        # Do the one-time work before the first tick.
        self._make_calls([(n, call) for n, call in self._calls if call.is_fixed], time.monotonic())
        if self._values:
            importlib.import_module("numpy")

    def read(self) -> str:
        now = time.monotonic()
        self._make_calls(self._calls, now)
        self._read_values(now)
        return self._lines()

    def _lines(self) -> str:
        return SEPARATOR.join([self._cell(*column) for column in self._columns]) + "\n"

    def _make_calls(self, calls: list[tuple[int, Call]], now: float) -> None:
        for position, (function, arguments, is_fixed) in calls:
            if now < self._good_until[position]:
                continue
            try:
                self._answers[position] = function(self._device, *arguments)
            except NVMLError as error:
                self._fail(position, error.status, now)
            else:
                if is_fixed:
                    self._good_until[position] = float("inf")

    def _read_values(self, now: float) -> None:
        due = [(n, value) for n, value in self._values if now >= self._good_until[n]]
        if not due:
            return
        try:
            table = nvml.deviceGetFieldValues(self._device, [value for _, value in due])
            answers = list(zip(table["nvmlReturn"].tolist(), table["value"].tolist(), strict=True))
        except NVMLError as error:
            answers = [(error.status, None)] * len(due)
        for (position, _), (status, value) in zip(due, answers, strict=True):
            if status == nvml.SUCCESS:
                self._answers[position] = int(value)
            else:
                self._fail(position, status, now)

    def _fail(self, position: int, status: int, now: float) -> None:
        self._answers[position] = Failure(status)
        if status in _REFUSED:
            self._good_until[position] = now + _REFUSAL_LASTS_S
        elif status not in self.faults:
            self.faults.add(status)
            cause = nvml.errorString(status)
            remark(f"GPU {self._index} fails with [{cause}]. Its rows show that as the value.")

    def _cell(self, field: Field, positions: list[int], suffix: str) -> str:
        answers = [self._answers[position] for position in positions]
        for answer in answers:
            if type(answer) is Failure:
                is_absent = answer.status in _ABSENT
                return field.absent if is_absent else f"[{nvml.errorString(answer.status)}]"
        shown = field.show(*answers)
        return field.absent if shown is None else f"{shown}{suffix}"
