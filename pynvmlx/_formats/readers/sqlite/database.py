"""Read the ordinary tables of an untrusted SQLite file, without writing to it or beside it."""

import contextlib
import sqlite3
import struct
from array import array
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pynvmlx._base import progress
from pynvmlx._base.errors import FormatError
from pynvmlx._formats.readers.shared import arrays, unpacking
from pynvmlx._formats.readers.sqlite import btree_pages
from pynvmlx._model.tables import Table

_BATCH_ROWS = 2**10
_SMALLEST_ROW_BYTES = 4
_ADVICE = "Copy, export or record it again"


def _only_reading(action: int, *about: str | None) -> int:
    """Allow only reads. The last argument names the view or trigger that is asking, if any."""
    reading = sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION
    is_allowed = action in (*reading, sqlite3.SQLITE_PRAGMA) and about[-1] is None
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


class Database:
    """Views, virtual tables and computed columns may run for ever, so they are never read."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path
        self._max_rows = path.stat().st_size // _SMALLEST_ROW_BYTES
        listed = connection.execute("SELECT name, (type = 'table') * rootpage FROM sqlite_master")
        #: Each table's root page, or 0 for a view or a virtual table.
        self._roots: dict[str, int] = dict(listed.fetchall())
        self.notes: list[str] = []

    def has(self, table: str) -> bool:
        if not self._roots.get(table, True):
            raise FormatError(
                f"its {table} is a view or a virtual table, which no profiler writes and "
                "pynvmlx does not run. Give the file as the profiler wrote it"
            )
        return table in self._roots

    def has_rows(self, table: str) -> bool:
        query = f"SELECT 1 FROM {table} LIMIT 1"
        return self.has(table) and self._connection.execute(query).fetchone() is not None

    def columns(self, table: str) -> set[str]:
        listed = self._connection.execute(f"PRAGMA table_info({table})") if self.has(table) else ()
        return {name for _, name, *_ in listed}

    def require(self, table: str, *columns: str) -> None:
        if self.has(table) and (lacking := sorted(set(columns) - self.columns(table))):
            raise FormatError(f"its table {table} has no column {lacking[0]!r}. {_ADVICE}")

    def _check(self, table: str, rows: int) -> None:
        if rows > self._max_rows:
            raise FormatError(f"its table {table} has more rows than the file can hold. {_ADVICE}")

    def rows(self, table: str, columns: str, kind: type = object) -> Iterator[tuple[Any, ...]]:
        """Yield rows whose last value has type `kind`. A missing column gives None."""
        if present := self.columns(table):
            chosen = (f"[{name}]" if name in present else "NULL" for name in columns.split())
            found = self._connection.execute(f"SELECT {', '.join(chosen)} FROM {table} NOT INDEXED")
            for count, row in enumerate(found):
                self._check(table, count)
                if isinstance(row[-1], kind):
                    yield row

    def integers(self, table: str, dtype: np.dtype[np.void], columns: Mapping[str, str]) -> Table:
        """Read a table. `columns` maps our names to the file's. NULL and missing columns are -1."""
        present = self.columns(table)
        columns = {ours: theirs for ours, theirs in columns.items() if theirs in present}
        if not columns:
            return np.empty(0, dtype)
        (size,) = self._connection.execute(f"SELECT count(*) FROM {table} NOT INDEXED").fetchone()
        self._check(table, size)
        rows = arrays.unknown(dtype, size)
        try:
            self._fill_from_pages(table, columns, rows)
        except btree_pages.UnsupportedLayoutError:
            self._fill_by_query(table, columns, rows)
        return rows

    def _fill_from_pages(self, table: str, columns: Mapping[str, str], rows: Table) -> None:
        listed = self._connection.execute(f"PRAGMA table_xinfo({table})").fetchall()
        # A primary key is stored outside its row, and a computed column may not be stored.
        indices = {name: index for index, name, *_, is_key, _ in listed if not is_key}
        if any(is_computed for *_, is_computed in listed) or set(columns.values()) - set(indices):
            raise btree_pages.UnsupportedLayoutError
        wanted = {ours: indices[theirs] for ours, theirs in columns.items()}
        with self._path.open("rb") as file:
            btree_pages.read(file, self._roots[table], wanted, rows, f"Reading {table}")

    def _fill_by_query(self, table: str, columns: Mapping[str, str], rows: Table) -> None:
        selected = ", ".join(f"ifnull([{name}], -1)" for name in columns.values())
        done = 0
        with contextlib.suppress(MemoryError):  # A damaged value can claim any length.
            cursor = self._connection.execute(f"SELECT {selected} FROM {table} NOT INDEXED")
            while batch := cursor.fetchmany(_BATCH_ROWS):
                progress.report(f"Reading {table}", done, len(rows))
                target = rows[done : done + len(batch)]
                done += len(batch)
                if done > len(rows):
                    break
                for ours, values in zip(columns, zip(*batch, strict=True), strict=True):
                    try:
                        target[ours] = array("q", values)
                    except TypeError:
                        problem = f"its {table}.{columns[ours]} is not all whole numbers"
                        raise FormatError(f"{problem}. {_ADVICE}") from None
        if done != len(rows):
            raise FormatError(f"its table {table} is damaged. {_ADVICE}")


def _check_size(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(100).ljust(100, b"\0")
    page_bytes, pages = struct.unpack_from(">16xH10xI", header)
    size, whole = path.stat().st_size, (2**16 if page_bytes == 1 else page_bytes) * pages
    if size < max(whole, 512):
        has = f"{size:,} of its {whole:,}" if size < whole else f"only {size:,}"
        raise FormatError(f"it is an SQLite database that is cut off, with {has} bytes. {_ADVICE}")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Database]:
    with unpacking.plain_file(path) as plain:
        _check_size(plain)
        # Without immutable=1, SQLite locks the file and may create -wal and -shm files.
        address = plain.resolve().as_uri().removeprefix("file://")
        address = f"file://{'' if address.startswith('/') else '//'}{address}?mode=ro&immutable=1"
        try:
            with contextlib.closing(sqlite3.connect(address, uri=True)) as connection:
                connection.text_factory = lambda data: data.decode(errors="replace")
                connection.set_authorizer(_only_reading)
                database = Database(connection, plain)
                for journal in (Path(f"{path}-{kind}") for kind in ("wal", "journal")):
                    if journal.is_file() and journal.stat().st_size:
                        database.notes.append(
                            f"{path} was not closed, so it may lack what is in {journal.name}. "
                            "To repair it, open it once with the sqlite3 program."
                        )
                yield database
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise FormatError(f"it is a damaged SQLite database ({error}). {_ADVICE}") from None
