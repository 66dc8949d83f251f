"""Export one table as CSV."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats.writers.shared import files, flat, lines
from pynvmlx._formats.writers.shared.flat import Columns, Words
from pynvmlx._formats.writers.shared.loss_notes import losses_left_out
from pynvmlx._model import tables
from pynvmlx._model.batches import OF_A_PROCESS, Batches
from pynvmlx._model.tables import Table, Tables

#: Writes a small table as CSV, with each text on one line, quoted, and never as a formula.
CsvWriter = Callable[[Table, IO[str]], None]


class _Cells(dict[str, bytes]):
    """A cache, so that each distinct text is escaped once."""

    def __init__(self, write_csv: CsvWriter) -> None:
        super().__init__()
        self._write_csv = write_csv

    def of(self, texts: Sequence[str] | tables.Names) -> list[bytes]:
        if new := [text for text in texts if text not in self]:
            file = io.StringIO()
            self._write_csv(tables.from_columns(text=tables.name_array(new)), file)
            self.update(zip(new, file.getvalue().encode().splitlines()[1:], strict=True))
        return [self[text] for text in texts]


def _cell(values: NDArray[Any] | Words, cells: _Cells) -> list[lines.Part]:
    if isinstance(values, Words):
        return [lines.Strings(values.codes, [*cells.of(values.words), b""])]
    if values.dtype.kind == "b":
        return [lines.Strings(values.astype(np.intp), [b"false", b"true"])]
    if values.dtype.kind == "f":
        distinct, codes = np.unique(values, return_inverse=True)
        words = [b"%r" % value if math.isfinite(value) else b"" for value in distinct.tolist()]
        return [lines.Strings(codes, words)]
    return lines.only_in(values != -1, lines.number(values))


def _columns(table: str, rows: Table, metadata: Tables) -> Columns:
    columns = flat.standalone(table, rows, metadata.names)
    if table in OF_A_PROCESS:
        columns["rank"] = metadata.rows["processes"]["rank"][rows["process"]]
    return columns


def _batches(batches: Batches, table: str) -> Iterator[Table]:
    metadata = batches.metadata
    longest = max(map(len, metadata.names), default=0)
    if table == "samples":
        for device in range(len(metadata.rows["devices"])):
            yield from lines.in_batches(batches.samples_of(device), 0)
    elif table in OF_A_PROCESS:
        for process in range(len(metadata.rows["processes"])):
            for batch in flat.windows_of(batches, process):
                yield from lines.in_batches(batch.rows[table], longest)
    elif len(metadata.rows[table]):
        yield metadata.rows[table]


def export(batches: Batches, path: Path, table: str, write_csv: CsvWriter) -> list[str]:
    metadata, cells, count = batches.metadata, _Cells(write_csv), 0
    with files.replacing(path) as file:
        header = _columns(table, metadata.rows[table][:0], metadata)
        file.write(b",".join(cells.of(list(header))) + b"\n")
        for rows in _batches(batches, table):
            columns = _columns(table, rows, metadata).values()
            parts = [part for values in columns for part in (b",", *_cell(values, cells))]
            file.write(lines.join([*parts[1:], b"\n"], len(rows)))
            count += len(rows)
    empty = f"The table {table!r} has no rows, so {path} has only a header."
    return losses_left_out("CSV file", batches.metadata) + ([] if count else [empty])
