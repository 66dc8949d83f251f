"""Export every table as Parquet, in a folder by table and rank."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats.writers.shared import flat
from pynvmlx._formats.writers.shared.flat import Words
from pynvmlx._formats.writers.shared.folders import replacing_folder
from pynvmlx._model import schema
from pynvmlx._model.batches import OF_A_PROCESS, Batches
from pynvmlx._model.tables import Names, Table, empty, from_columns, name_array

try:
    import pyarrow
    import pyarrow.parquet
except ImportError as error:
    raise ImportError("Exporting Parquet needs pyarrow: pip install pyarrow") from error

_GROUP_ROWS = 2**17
_RISING = (*schema.STORED_AS_STEPS, *schema.STORED_AFTER)


def _array(values: NDArray[Any] | Words) -> Any:
    """Convert a column. Missing values become null, so that they stay out of a query's sums."""
    if isinstance(values, Words):
        words = pyarrow.array(list(map(flat.encodable, values.words)), pyarrow.string())
        return pyarrow.DictionaryArray.from_arrays(_array(values.codes.astype(np.int32)), words)
    is_missing = np.isnan(values) if values.dtype.kind == "f" else values == -1
    return pyarrow.array(values, mask=is_missing if is_missing.any() else None)


class _Files(contextlib.ExitStack):
    """Files that grow by row groups, and are closed together."""

    def __init__(self, folder: Path, names: Names) -> None:
        super().__init__()
        self._folder, self._names = folder, names
        self._writers: dict[str, Any] = {}

    def add(self, table: str, stem: str, rows: Table) -> None:
        columns = flat.standalone(table, rows, self._names)
        group = pyarrow.table({flat.encodable(c): _array(v) for c, v in columns.items()})
        if table not in self._writers:
            self._writers[table] = self._open(self._folder / table / f"{stem}.parquet", group)
        self._writers[table].write_table(group)

    def _open(self, path: Path, like: Any) -> Any:
        path.parent.mkdir(parents=True, exist_ok=True)
        rising = [column for column in like.column_names if column in _RISING]
        writer = pyarrow.parquet.ParquetWriter(
            self.enter_context(path.open("xb")),  # Given a name, pyarrow might take it for a URL.
            like.schema,
            compression="zstd",
            use_dictionary=[column for column in like.column_names if column not in rising],
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
            store_schema=False,  # Readers then see plain strings.
        )
        return self.enter_context(writer)


def _write_processes(batches: Batches, folder: Path) -> None:
    metadata = batches.metadata
    ranks = metadata.rows["processes"]["rank"].tolist()
    for process, rank in enumerate(ranks):
        with _Files(folder, metadata.names) as files:
            for batch in flat.windows_of(batches, process):
                for table in OF_A_PROCESS:
                    for rows in flat.split_rows(batch.rows[table], _GROUP_ROWS):
                        files.add(table, f"rank={rank}/process-{process}", rows)
    # A query of a table with no rows must still find its columns.
    with _Files(folder, metadata.names) as files:
        for table in OF_A_PROCESS:
            if not (folder / table).exists():
                files.add(table, f"rank={ranks[0] if ranks else -1}/empty", empty(table))


def _write_samples(batches: Batches, folder: Path) -> None:
    metadata = batches.metadata
    for device in range(len(metadata.rows["devices"])):
        with _Files(folder, metadata.names) as files:
            for rows in flat.split_rows(batches.samples_of(device), _GROUP_ROWS):
                files.add("samples", f"device-{device}", rows)
    if not (folder / "samples").exists():
        with _Files(folder, metadata.names) as files:
            files.add("samples", "empty", metadata.rows["samples"])


def export(batches: Batches, path: Path) -> list[str]:
    with replacing_folder(path) as folder:
        _write_processes(batches, folder)
        _write_samples(batches, folder)
        metadata = batches.metadata  # Only now is all damage known.
        tables = {table: metadata.rows[table] for table in schema.DESCRIPTIVE}
        tables["losses"] = np.array(list(metadata.losses.items()), [("kind", "O"), ("count", "i8")])
        tables["notes"] = from_columns(note=name_array(metadata.notes))
        with _Files(folder, metadata.names) as files:
            for table, rows in tables.items():
                files.add(table, "all", rows)
    return []
