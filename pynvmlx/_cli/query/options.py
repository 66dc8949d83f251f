"""Read nvidia-smi's flags.

argparse would take a mistyped `-format=csv` for `-f ormat=csv`, and write a file of that name.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pynvmlx._cli.query import compute_apps, fields, gpus
from pynvmlx._cli.query.field import Field
from pynvmlx._cli.query.problems import BAD_ARGUMENT, QueryError
from pynvmlx._cli.query.rows import RowReader

USAGE = """\
usage: pynvmlx query --query-gpu=FIELDS [--format=WORDS] [-i GPUS] [-l [S] | -lms [MS]] [-f FILE]
       pynvmlx query --query-compute-apps=FIELDS [the same flags]
       pynvmlx query -L

Print or log the state of GPUs as CSV, as nvidia-smi does.

  --query-gpu=FIELDS     the columns, separated by commas
  --query-compute-apps=FIELDS
                         the same for a row about each process on each GPU
  -L, --list-gpus        list the GPUs and their MIG instances
  --format=WORDS         csv, and any of noheader and nounits
  -i, --id=GPUS          nvidia-smi's indices, UUIDs, PCI bus ids or serial numbers; default: all
  -l, --loop=S           repeat every S seconds (5 if left out), until SIGINT, SIGTERM or SIGHUP
  -lms, --loop-ms=MS     the same in milliseconds (100 if left out)
  -f, --filename=FILE    write to FILE, replacing it, and not to standard output
  --help-query-gpu, --help-query-compute-apps
                         list the fields
  -h, --help             show this text
"""

_SHORT = {"-i": "--id", "-l": "--loop", "-lms": "--loop-ms", "-f": "--filename", "-h": "--help"}
_SHORT |= {"-L": "--list-gpus"}
#: The flags that take no value, and only print a text.
_TEXTS: dict[str, Callable[[], str]] = {
    "--help": lambda: USAGE,
    "--help-query-gpu": fields.manual,
    "--help-query-compute-apps": compute_apps.manual,
    "--list-gpus": gpus.listing,
}
_QUERIES = {
    "--query-gpu": (fields.find, RowReader),
    "--query-compute-apps": (compute_apps.find, compute_apps.ProcessReader),
}
# For each loop flag: the nanoseconds in its unit, and its default value.
_LOOPS = {"--loop": (10**9, "5"), "--loop-ms": (10**6, "100")}
_FLAGS = {"--format", *_QUERIES, *_SHORT.values(), *_TEXTS}
_FORMATS = ("csv", "noheader", "nounits")


class QueryOptions(NamedTuple):
    fields: list[Field]
    reader: Callable[[int, list[Field], bool], RowReader]
    has_header: bool
    has_units: bool
    gpus: list[str] | None
    period_ns: int | None
    filename: str | None


def _bad(message: str) -> QueryError:
    return QueryError(message, BAD_ARGUMENT)


def _items(text: str) -> list[str]:
    return [item for item in text.split(",") if item]


def _flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each flag's long name and its value."""
    rest = list(words)
    while rest:
        word = rest.pop(0)
        given, equals, value = word.partition("=")
        flag = _SHORT.get(given, given)
        if not word.startswith("-"):
            raise _bad(f"{word!r} belongs to no flag. Lists take commas and no spaces.")
        if flag not in _FLAGS:
            raise _bad(f"query has no flag {given!r}. `pynvmlx query --help` lists those it has.")
        if not equals and flag not in _TEXTS:
            if rest and not re.match("-[^0-9]", rest[0]):
                value = rest.pop(0)
            elif flag in _LOOPS:
                value = _LOOPS[flag][1]
        if not _items(value) and flag not in _TEXTS:
            raise _bad(f"{given} needs a value. See `pynvmlx query --help`.")
        yield flag, value


def _period_ns(flag: str, value: str) -> int:
    is_number = re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+", value)
    period_ns = round(float(value) * _LOOPS[flag][0]) if is_number else 0
    if period_ns <= 0:
        raise _bad(f"The period of {flag} must be a number above 0 and under 1e9, not {value!r}.")
    return period_ns


def parse(words: Sequence[str]) -> QueryOptions | str:
    """Return the request, or a text to print. If a flag is repeated, the last one counts."""
    values, period_ns = {}, None
    for flag, value in _flags(words):
        if flag == "--list-gpus" and len(words) > 1:
            raise _bad("-L takes no other flag.")
        if flag in _TEXTS:
            return _TEXTS[flag]()
        if flag in _LOOPS:
            period_ns = _period_ns(flag, value)
        values[flag] = value
    if len(queries := values.keys() & _QUERIES) > 1:
        raise _bad("Only one of --query-gpu and --query-compute-apps can be used at a time.")
    if not queries:
        raise _bad("query needs its fields, such as --query-gpu=timestamp,index,memory.used.")
    formats = _items(values.get("--format", ""))
    for word in formats:
        if word not in _FORMATS:
            raise _bad(f"--format takes {', '.join(_FORMATS)}, and not {word!r}.")
    find, reader = _QUERIES[query := queries.pop()]
    return QueryOptions(
        fields=[find(name) for name in _items(values[query])],
        reader=reader,
        has_header="noheader" not in formats,
        has_units="nounits" not in formats,
        gpus=_items(values["--id"]) if "--id" in values else None,
        period_ns=period_ns,
        filename=values.get("--filename"),
    )
