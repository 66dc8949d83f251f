"""Format numbers and untrusted text for people. A missing value is -1 or NaN."""

from collections.abc import Collection, Sequence

MISSING = "n/a"


def printable(text: str, encoding: str = "utf-8") -> str:
    """Escape control characters, and characters that the encoding lacks."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _scaled(value: float, units: Sequence[str], step: int = 1000) -> str:
    """Format to three significant digits, in the smallest unit that keeps the value below 1000."""
    if not value >= 0:
        return MISSING
    power = 0
    while value >= 999.5 and power + 1 < len(units):
        value, power = value / step, power + 1
    is_whole = value >= 99.95 or (power == 0 and value == int(value))
    return f"{value:,.{0 if is_whole else 1 if value >= 9.995 else 2}f} {units[power]}"


def duration(nanoseconds: float) -> str:
    return _scaled(nanoseconds, ("ns", "us", "ms", "s"))


def clock_time(nanoseconds: float) -> str:
    """A time since the start of a long job, as in "26:03:07"."""
    minutes, seconds = divmod(round(nanoseconds / 1e9), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def size(count: float) -> str:
    return _scaled(count, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"), 1024)


def rate(bytes_per_s: float) -> str:
    return _scaled(bytes_per_s, ("B/s", "kB/s", "MB/s", "GB/s", "TB/s"))


def energy(joules: float) -> str:
    return _scaled(joules, ("J", "kJ", "MJ", "GJ"))


def percent(value: float) -> str:
    if not value >= 0:
        return MISSING
    return "<0.1%" if 0 < value < 0.05 else "100%" if 99.95 <= value <= 100 else f"{value:.1f}%"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 0 else MISSING


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def as_runs(numbers: Collection[int]) -> str:
    """Format numbers like "0-3, 7"."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)


def briefly_numbered(noun: str, numbers: Collection[int]) -> str:
    """As `numbered`, but a long list ends like "33, 41 and 119 more"."""
    ordered, most_runs = sorted(numbers), 6
    starts = [at for at in range(1, len(ordered)) if ordered[at] != ordered[at - 1] + 1]
    if len(starts) < most_runs:
        return numbered(noun, ordered)
    shown = starts[most_runs - 1]
    return f"{numbered(noun, ordered[:shown])} and {len(ordered) - shown:,} more"


def numbered(noun: str, numbers: Collection[int]) -> str:
    """Such as "rank 3" or "ranks 0-3, 7"."""
    return f"{noun}{'s' * (len(numbers) > 1)} {as_runs(numbers)}"
