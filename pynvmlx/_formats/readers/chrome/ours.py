"""The events of our own JSON exports: Kineto's, with more columns and an attachment."""

import base64
from collections.abc import Mapping
from typing import Any

import msgspec

from pynvmlx._base.errors import FormatError
from pynvmlx._formats import attachment
from pynvmlx._formats.attachment import JSON_COLUMNS, JSON_MEMBER
from pynvmlx._formats.pnx.fields import each, field
from pynvmlx._formats.readers.chrome.decoding import decoder
from pynvmlx._formats.readers.chrome.kineto import Kineto
from pynvmlx._formats.readers.chrome.kineto_columns import Columns, integers
from pynvmlx._formats.readers.chrome.kineto_events import Event, arguments
from pynvmlx._formats.readers.shared.arrays import renumbered
from pynvmlx._formats.readers.shared.request import Request
from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import DEVICE_COLUMNS, WORK, Tables

_ADDED = {
    table: decoder(list[msgspec.defstruct(table, [(name, Any, -1) for name in added], gc=False)])  # type: ignore[misc]
    for table, added in JSON_COLUMNS.items()
}


class KinetoExport(Kineto):
    @staticmethod
    def api_name(name: str) -> str:
        return name

    def __init__(self, request: Request, about: dict[str, Any]) -> None:
        super().__init__(request)
        self._folder_id: str | None = field(about, "folder", str, None)
        self._devices = dict(enumerate(each(about, "devices", int)))
        self._own_rank: int = field(about, "own rank", int, -1, bits=32)
        for table, added in JSON_COLUMNS.items():
            self.columns[table] += added

    def rank_in(self, header: Mapping[str, Any]) -> int:
        """In a folder, `distributedInfo` may have a rank that was made up for other tools."""
        return self._own_rank if self._folder_id else super().rank_in(header)

    def columns_of(self, table: str, events: list[Event], numbers: Integers) -> Columns:
        columns = super().columns_of(table, events, numbers)
        if table in _ADDED:
            added = map(msgspec.structs.astuple, arguments(events, _ADDED[table]))
            columns += map(integers, zip(*added, strict=True))
        return columns

    def finish(self, header: Mapping[str, Any]) -> Tables:
        self.fill_profile(header)
        work = [rows for table in WORK for rows in self.profile.batches.get(table, ())]
        # A file that is cut off, or that a script has merged with others, is read as Kineto's.
        if JSON_MEMBER not in header or len(self.profile.processes) > 1:
            for rows in work:
                rows["stack_id"] = rows["range_id"] = -1
            for rows in self.profile.batches.get("api", ()):
                rows["stack_id"] = -1
            return self.profile.finish()
        for rows in work:
            for column in set(DEVICE_COLUMNS) & set(rows.dtype.names or ()):
                rows[column] = renumbered(rows[column], lambda gpu: self._devices.get(gpu, -1))
        try:
            parts = [base64.b64decode(part) for part in each(header, JSON_MEMBER, str)]
        except ValueError:
            raise FormatError(f"its {JSON_MEMBER} is damaged. Export it again") from None
        tables = attachment.restore(
            self.profile, parts, -1 if self._folder_id else self.rank_in(header)
        )
        tables.folder_id = self._folder_id
        return tables
