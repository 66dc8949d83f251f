"""The fields and rows of --query-compute-apps."""

from collections.abc import Sequence
from typing import Any

from pynvmlx import nvml
from pynvmlx._base.errors import NVMLError
from pynvmlx._cli.query import fields
from pynvmlx._cli.query.field import Call, Field
from pynvmlx._cli.query.formatting import mebibytes
from pynvmlx._cli.query.problems import BAD_ARGUMENT, QueryError
from pynvmlx._cli.query.rows import Failure, RowReader

#: Its answer is a list, of which a field's `show` gets one item at a time.
_PROCESSES = Call(lambda gpu: nvml.deviceGetComputeRunningProcesses(gpu)[["pid", "usedGpuMemory"]])


def _name(process: Any) -> str:
    try:
        return nvml.systemGetProcessName(process[0])
    except NVMLError as error:
        return f"[{nvml.errorString(error.status)}]"


def _memory(process: Any) -> int | None:
    return None if process[1] < 0 else mebibytes(process[1])


def _of_gpu(name: str) -> Field:
    field = fields.BY_NAME[name]
    return Field(name, field.description, field.queries, field.show)


_FIELDS = [
    *map(_of_gpu, ("timestamp", "gpu_name", "gpu_bus_id", "gpu_serial", "gpu_uuid")),
    Field("pid", "The process's id", _PROCESSES, lambda process: process[0]),
    Field("process_name name", "The process's name", _PROCESSES, _name),
    Field("used_gpu_memory used_memory", "Its memory on this GPU", _PROCESSES, _memory, "MiB"),
]


def find(name: str) -> Field:
    for field in _FIELDS:
        if name in (field.name, *field.aliases):
            return field
    known = ", ".join(field.name for field in _FIELDS)
    raise QueryError(f"{name!r} is not a valid field of a process. They are {known}.", BAD_ARGUMENT)


def manual() -> str:
    title = "The fields of --query-compute-apps, each with its unit and its other names."
    return "\n".join([title, "", *fields.described(_FIELDS)]) + "\n"


class ProcessReader(RowReader):
    def __init__(self, index: int, chosen: Sequence[Field], has_units: bool) -> None:
        super().__init__(index, chosen, has_units, first_query=_PROCESSES)

    def _lines(self) -> str:
        listed, lines = self._answers[0], ""
        for process in [] if isinstance(listed, Failure) else listed.tolist():
            self._answers[0] = process
            lines += super()._lines()
        self._answers[0] = listed
        return lines
