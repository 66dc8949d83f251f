"""A new SQLite file that is filled once. Text is always bound, and never part of a statement."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats.writers.shared.flat import encodable

# The limit on bound parameters in one statement before SQLite 3.32.
_MAX_PARAMETERS = 999


class Computed(NamedTuple):
    """An SQL expression with `{}` in place of the row's value."""

    expression: str
    values: NDArray[Any]


#: In an array, -1 means NULL. A number or None applies to every row.
Column = NDArray[Any] | Computed | int | None


def _computed(column: NDArray[Any] | Computed) -> Computed:
    if isinstance(column, Computed):
        return column
    return Computed("nullif({}, -1)" if (column == -1).any() else "{}", column)


class OutputDatabase:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._tables: set[str] = set()

    def _create(self, table: str, declarations: Iterable[str]) -> None:
        if table not in self._tables:
            self._tables.add(table)
            self._connection.execute(f"CREATE TABLE {table} ({', '.join(declarations)})")

    def add_rows(self, table: str, declarations: str, rows: Iterable[Sequence[Any]]) -> None:
        columns = declarations.split(", ")
        self._create(table, columns)
        self._connection.executemany(
            f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})",
            ([encodable(cell) if isinstance(cell, str) else cell for cell in row] for row in rows),
        )

    def add_columns(self, table: str, columns: Mapping[str, Column], rows: int) -> None:
        """Insert one or more rows. A column is an INTEGER unless a type follows its name.

        Binding is most of the cost, so a statement inserts many rows and has constants as literals.
        """
        self._create(table, (name if " " in name else f"{name} INTEGER" for name in columns))
        terms: list[str] = []
        varying: list[NDArray[Any]] = []
        for column in columns.values():
            if column is None or isinstance(column, int):
                terms.append("NULL" if column is None else str(column))
                continue
            expression, values = _computed(column)
            if varying and (values == values[0]).all():
                terms.append(expression.format(int(values[0])))
            else:
                varying.append(values)
                terms.append(expression.format(f"column{len(varying)}"))
        cells = np.column_stack(varying)
        one, step = f"({', '.join('?' * len(varying))})", _MAX_PARAMETERS // len(varying)
        whole = rows - rows % step
        for part, size in (cells[:whole], step), (cells[whole:], 1):
            if len(part):
                listed = ", ".join([one] * size)
                self._connection.executemany(
                    f"INSERT INTO {table} SELECT {', '.join(terms)} FROM (VALUES {listed})",
                    part.reshape(-1, size * len(varying)).tolist(),
                )
