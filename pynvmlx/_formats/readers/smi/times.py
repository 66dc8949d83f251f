"""Parse a log's timestamps, as nvidia-smi writes them or as a spreadsheet rewrites them."""

import datetime
import decimal
import re
from typing import NamedTuple

import numpy as np

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.readers.shared.log_options import fixed_zone
from pynvmlx._formats.readers.shared.request import LogOptions
from pynvmlx._formats.readers.smi.numbers import is_missing
from pynvmlx._formats.readers.smi.sheet import Sheet
from pynvmlx._model.arrays import Integers

_STAMP = re.compile(
    r"(.{6,32}?)(?:,?\s+(?:at\s)?|[T_])(\d\d?):(\d\d)(?::([0-5]\d|60)(?:[.,](\d{1,9}))?)?"
    r"\s*(?:([ap])\.?m\.?)?\s*(Z|UTC|GMT|[-+]\d\d:?\d\d|[-+]\d\d)?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d{5,19}([.,]\d{1,20})?")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
# Spreadsheets count days from here.
_DAY_ZERO = datetime.datetime(1899, 12, 30)
_MAX_DAYS = 10**5
_ADVICE = (
    "In the spreadsheet, give the column the format yyyy-mm-dd hh:mm:ss.000, and save it again"
)
_MINUTE_NS = 60 * 10**9


class _Date(NamedTuple):
    year: int
    #: The month and the day, or the other way round.
    first: int
    second: int
    is_certain: bool


def _date(text: str) -> _Date | None:
    numbers = re.findall(r"\d+", text)
    words = [word[:3] for word in re.findall(r"[a-z]{3,}", text.lower())]
    months = [number for number, name in enumerate(_MONTHS.split(), 1) if name in words]
    if len(numbers) == 1 and len(text) == 8:
        numbers = [text[:4], text[4:6], text[6:]]
    if len(numbers) + len(months) != 3 or len(months) > 1 or max(map(len, numbers)) > 4:
        return None
    is_year_first = len(numbers[0]) == 4
    year = int(numbers.pop(0 if is_year_first else -1))
    first, second = *months, *map(int, numbers)
    year += 2000 * (year < 100)
    if is_year_first or months:
        return _Date(year, first, second, True)
    # Only day-first locales separate a date with dots.
    return _Date(year, second, first, True) if "." in text else _Date(year, first, second, False)


def error_at(line: int, text: str, problem: str) -> FormatError:
    return FormatError(f"in line {line:,}, the time {text[:60]!r} {problem}")


def is_local(text: str) -> bool:
    """Return True if the timestamp's meaning depends on the time zone."""
    if match := _STAMP.fullmatch(text):
        return not match[7]
    return float(text.replace(",", ".")) < _MAX_DAYS


class _Clock:
    def __init__(self, sheet: Sheet, options: LogOptions) -> None:
        self._sheet, self._column, self._zone = sheet, sheet.columns["timestamp"], options.timezone
        self._dates: dict[str, _Date | None] = {}
        examples: dict[_Date, str] = {}
        for text in self._column.texts:
            if (match := _STAMP.fullmatch(text)) and match[1] not in self._dates:
                date = self._dates[match[1]] = _date(match[1])
                if date and not date.is_certain and date.first != date.second:
                    examples[date] = text
        self._is_day_first = self._order(examples, options.day_first)
        self._minutes: dict[tuple[str | None, ...], tuple[int, int] | None] = {}

    def _order(self, examples: dict[_Date, str], day_first: bool | None) -> bool:
        shown = {date.first > 12: text for date, text in examples.items() if max(date[1:3]) > 12}
        if day_first is not None and (text := shown.get(not day_first)):
            raise self.error(text, f"does not have the {'day' if day_first else 'month'} first")
        if len(shown) == 2:
            raise self.error(
                shown[True], f"has the day first, but {shown[False]!r} has not. {_ADVICE}"
            )
        if day_first is None and examples and not shown:
            raise self.error(
                next(iter(examples.values())),
                "may have the day or the month first. Say which, with --day-first or "
                "--month-first, or with load(day_first=...)",
            )
        return bool(day_first) or True in shown

    def error(self, text: str, problem: str) -> FormatError:
        return error_at(self._sheet.first_line(self._column, text), text, problem)

    def _both(self, local: datetime.datetime, zone: datetime.tzinfo | None) -> tuple[int, int]:
        """Return both meanings of a local time, as an hour repeats when clocks are set back."""
        first, second = (local.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
        return round(first * 1000) * 10**6, round(max(first, second) * 1000) * 10**6

    def _minute(self, day: str, hour: str, minute: str, half: str, zone: str) -> tuple[int, int]:
        if not (date := self._dates[day]):
            raise ValueError(day)
        month, of_month = date[2:0:-1] if self._is_day_first and not date.is_certain else date[1:3]
        hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
        local = datetime.datetime(date.year, month, of_month, hours, int(minute))
        return self._both(local, fixed_zone(zone or "") or self._zone)

    def _counted(self, text: str) -> tuple[int, int]:
        """Parse a spreadsheet's day count, or a Unix time in s, ms, us or ns."""
        count = decimal.Decimal(text.replace(",", "."))
        if count < _MAX_DAYS:
            since = datetime.timedelta(milliseconds=round(count * 86_400_000))
            return self._both(_DAY_ZERO + since, self._zone)
        for scale in 10**9, 10**6, 10**3, 1:
            if 10**18 <= count * scale < 4 * 10**18:
                return (round(count * scale),) * 2
        raise ValueError(text)

    def readings(self, text: str) -> tuple[int, int]:
        """Return the earlier and the later time that the text may mean, or -1 for both."""
        try:
            if not (match := _STAMP.fullmatch(text)):
                return self._counted(text) if _NUMBER.fullmatch(text) else (-1, -1)
            key = match.group(1, 2, 3, 6, 7)
            if not (minute := self._minutes.get(key)):
                minute = self._minutes[key] = self._minute(*key)
        except (ValueError, OverflowError, OSError):
            return -1, -1
        within = int(match[4] or 0) * 10**9 + int((match[5] or "").ljust(9, "0"))
        return (minute[0] + within, minute[1] + within) if 0 <= minute[0] < 2**62 else (-1, -1)


def of(sheet: Sheet, options: LogOptions) -> Integers:
    """Return the time of each row, or -1."""
    if not (column := sheet.columns.get("timestamp")):
        return np.full(sheet.rows, -1, np.int64)
    clock = _Clock(sheet, options)
    readings = np.fromiter(map(clock.readings, column.texts), (np.int64, 2), len(column.texts))
    times, later = readings[column.numbers()].T
    if (times < 0).all():
        if not (text := next((text for text in column.texts if not is_missing(text)), None)):
            raise FormatError("its timestamp column is empty. Remove it, or give the original log")
        raise clock.error(text, f"is not a date with a time of day. {_ADVICE}")
    for row in np.flatnonzero(later != times).tolist():
        if row and times[row] < times[row - 1] - _MINUTE_NS:
            times[row] = later[row]
    return np.ascontiguousarray(times)
