"""The body of a chunk of rows: a description of its columns, and then their bytes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx import chunks
from pynvmlx._formats.pnx.fields import field
from pynvmlx._model import schema
from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import Table

_KEYS = frozenset(("name", "type", "width", "least", "steps_from", "after"))


def extents(rows: Table) -> tuple[Integers, Integers]:
    """Return each row's start (its launch, if it never started) and end (`FOREVER` if none)."""
    names = rows.dtype.names or ()
    if "time_ns" in names:
        return rows["time_ns"], rows["time_ns"]
    starts = rows["start_ns"]
    if "launch_ns" in names:
        starts = np.where(starts < 0, rows["launch_ns"], starts)
    return starts, np.where(rows["end_ns"] < 0, chunks.FOREVER, rows["end_ns"])


def _as_integers(values: NDArray[Any]) -> Integers:
    return values.view(np.int64) if values.dtype.kind == "f" else values.astype(np.int64)


def pack(listed: Iterable[tuple[dict[str, Any], Integers]]) -> bytes:
    """Make a body from each column's description and its numbers. This sets `least` and `width`."""
    columns: list[dict[str, Any]] = []
    planes = []
    for column, values in listed:
        column["least"] = least = int(values.min())
        bits = (int(values.max()) - least).bit_length()
        # The first column always takes a byte a row, so that a tiny chunk cannot claim many rows.
        column["width"] = width = max((bits + 7) // 8, int(not columns))
        if width:
            above_min = (values - least).astype("<u8")
            planes.append(above_min.view(np.uint8).reshape(-1, 8).T[:width].tobytes())
        columns.append(column)
    return b"".join([chunks.to_json({"columns": columns}), b"\n", *planes])


def encode(rows: Table) -> bytes:
    """The `process` column is left out, since the chunk's source identifies the process."""
    listed = []
    for name in rows.dtype.names or ():
        if name == "process" or len(rows) == 0:
            continue
        values = _as_integers(rows[name])
        column: dict[str, Any] = {"name": name, "type": rows.dtype[name].str[1:]}
        if name in schema.STORED_AFTER:
            column["after"] = schema.STORED_AFTER[name]
            values = values - rows[column["after"]]
        elif name in schema.STORED_AS_STEPS:
            column["steps_from"] = int(values[0])
            values = np.diff(values, prepend=values[0])
        listed.append((column, values))
    return pack(listed)


def _described(body: bytes) -> tuple[list[dict[str, Any]], int]:
    """Return the descriptions of the columns, and the offset of their data."""
    end = body.find(b"\n")
    columns = field(chunks.from_json(body[: max(end, 0)]), "columns", list, [])
    if not all(isinstance(column, dict) for column in columns):
        raise FormatError("a table's columns are not objects")
    return columns, end + 1


def float_columns(body: bytes) -> list[str]:
    columns, _ = _described(body)
    return [field(each, "name", str, "") for each in columns if each.get("type") == "f8"]


def _values(planes: NDArray[np.uint8], least: int) -> Integers:
    """Return only one value if all rows have it."""
    if len(planes) == 0:
        return np.array([least], np.int64)
    values: Integers = planes[-1].astype(np.int64)
    for plane in planes[-2::-1]:
        values <<= 8
        values |= plane
    values += least
    return values


def decode(body: bytes, out: Table) -> None:
    """Fill `out`, matching columns by name. A column that the chunk lacks becomes -1 or NaN."""
    columns, at = _described(body)
    widths = [field(column, "width", int, 0) for column in columns]
    if not all(0 <= width <= 8 for width in widths) or at + sum(widths) * len(out) != len(body):
        raise FormatError("a table's columns do not add up to its size")
    if len(out) == 0:
        return
    planes = np.frombuffer(body, np.uint8, offset=at).reshape(-1, len(out))
    missing = set(out.dtype.names or ())
    earlier: dict[str, Integers] = {}
    shared, varying = np.zeros(1, out.dtype), {}
    for column, width in zip(columns, widths, strict=True):
        name = field(column, "name", str, "")
        values = earlier[name] = _values(planes[:width], field(column, "least", int, 0))
        planes = planes[width:]
        if "steps_from" in column:
            values = earlier[name] = np.cumsum(np.broadcast_to(values, len(out)))
            values += field(column, "steps_from", int, 0)
        elif "after" in column:
            if (base := earlier.get(field(column, "after", str, ""))) is None:
                raise FormatError(f"the column {name!r} counts from one that is not before it")
            values = earlier[name] = values + base
        if name in missing:
            missing.remove(name)
            is_float = out.dtype[name].kind == "f"
            types = ("f8",) if is_float else ("i4", "i8")
            if column.get("type") not in types or not column.keys() <= _KEYS:
                raise FormatError(f"the column {name!r} is stored in a way that is not known")
            typed = values.view(np.float64) if is_float else values
            if len(typed) == 1:
                shared[name] = typed
            else:
                varying[name] = typed
    for name in missing:
        shared[name] = np.nan if out.dtype[name].kind == "f" else -1
    # Writing one column takes as long as writing whole rows.
    out.view(f"V{out.itemsize}")[:] = shared.view(f"V{out.itemsize}")
    for name, typed in varying.items():
        out[name] = typed
