"""Parse a log's values into the units of `Sampler`, however a spreadsheet has formatted them."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.readers.smi.fields import UNITS
from pynvmlx._formats.readers.smi.sheet import Column, Sheet

_MISSING = re.compile(
    r"\[.*]|#?n/?a\.?|nan|null|none|nil|[-?\u2013\u2014]*|err!|#[\w/]+[!?]"
    r"|not (supported|available|found)|unknown( error)?|insufficient permissions|gpu is lost",
    re.IGNORECASE,
)
_WORDS = {"active": 1.0, "not active": 0.0, "yes": 1.0, "no": 0.0}
_VALUE = re.compile(r"([-+]?[.,]?\d(?:[\d.,]*\d)?(?:e[-+]?\d{1,3})?) ?([a-z%°]{0,3})", re.ASCII)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?\d{1,3}([.,])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d+)?")
_OTHER_MARK = {".": ",", ",": "."}


def is_missing(text: str) -> bool:
    return bool(_MISSING.fullmatch(text))


def _parts(text: str) -> tuple[str, str] | None:
    """Split a cell into its number and its unit."""
    plain = " ".join(text.lower().replace("\u2212", "-").split()).lstrip("'")
    match = _VALUE.fullmatch(_SPACED_THOUSANDS.sub("", plain))
    return (match[1], match[2]) if match else None


def _mark_of(number: str) -> str | None:
    """Return the decimal mark of the locale that wrote the number, if the number shows it."""
    if _AMBIGUOUS.fullmatch(number):
        return None
    if grouped := _GROUPED.fullmatch(number):
        return grouped[1] if number.lstrip("+-").startswith("0") else _OTHER_MARK[grouped[1]]
    return next((mark for mark in ".," if mark in number), None)


class _NumberFormat:
    def __init__(self, sheet: Sheet, columns: list[Column]) -> None:
        self._sheet = sheet
        # A spreadsheet treats values with units as text, so they do not reveal its locale.
        parts = (_parts(text) for column in columns for text in column.texts)
        marks = {_mark_of(part[0]) for part in parts if part and not part[1]} - {None}
        if not marks and sheet.separator == ",":
            marks = {"."}
        self._mark = marks.pop() if len(marks) == 1 else None

    def value(self, column: Column, text: str) -> float | None:
        """Return None if the text is not a valid value for the column."""
        word = text.lower()
        if is_missing(text) or word in _WORDS:
            return _WORDS.get(word, math.nan)
        if re.fullmatch(r"0x[0-9a-f]{1,16}", word):
            return float(int(word, 16))
        if column.field.name == "pstate":
            text = word.removeprefix("p")
        if not (parts := _parts(text)):
            return None
        number, unit = parts
        scale, family = UNITS.get(unit or column.field.unit, (0, None))
        if family != UNITS[column.field.unit][1]:
            return None
        mark = _mark_of(number) or self._mark
        if mark is None and _AMBIGUOUS.fullmatch(number):
            raise FormatError(
                f"in line {self._sheet.first_line(column, text):,}, {text!r} may have decimals or "
                "thousands, and no other number tells which. Save it with no thousands separator"
            )
        if mark and _GROUPED.fullmatch(number):
            number = number.replace(_OTHER_MARK[mark], "")
        try:
            value = float(number.replace(",", ".")) * scale
        except ValueError:
            return None
        return value if abs(value) < 2.0**62 else None


def metrics_of(sheet: Sheet) -> dict[str, NDArray[np.float64]]:
    columns = [column for column in sheet.columns.values() if column.field.role == "metric"]
    number_format = _NumberFormat(sheet, columns)
    metrics: dict[str, NDArray[np.float64]] = {}
    for column in columns:
        name, indices = column.field.name, column.numbers()
        parsed = [number_format.value(column, text) for text in column.texts]
        if len(wrong := np.flatnonzero(np.array([value is None for value in parsed])[indices])):
            text = list(column.texts)[indices[wrong[0]]][:40]
            what = f"have an invalid value of {name}, such as {text!r}, which becomes NaN"
            sheet.damage(what, sheet.lines[wrong[0]], len(wrong))
        values = np.array(parsed, np.float64)[indices]
        metrics[name] = np.where(np.isnan(values), metrics.get(name, np.nan), values)
    return metrics
