"""Match the rows of two recordings, even where a name, a path or a line number changed."""

import collections
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

_Item = TypeVar("_Item")

# Inductor and XLA number their kernels in the order in which they compile them.
_KERNEL_NUMBER = re.compile(r"^(triton_\w+_|\w*fusion(?:_[a-z]+)*_)\d+$")
# Files named after a hash (CuPy, Triton, Inductor), by tempfile, or after a notebook cell.
_GENERATED_FILE = re.compile(
    r"(^|/)((?=[a-z]*\d)[0-9a-z]{32,}[^/]*|tmp\w{8}\.\w+|ipykernel_\d+/\d+\.py)$"
    r"|^<(ipython-input-|eval_with_key>)"
)
GENERATED = "(generated)"


class Measured(NamedTuple):
    """One recording's figures for a row. Only rows of source code have a file and a line."""

    name: str
    total_ns: int
    #: -1 where calls are not counted, as for a function.
    calls: int
    launches: int
    file: str | None = None
    line: int = -1
    #: The longest single call, or 0 if the table does not use it.
    longest_ns: int = 0


Pair = tuple[Measured | None, Measured | None]
#: Pairs the rows of two runs. It is also given the larger of their numbers of processes.
Matcher = Callable[[list[Measured], list[Measured], int], list[Pair]]


def together(rows: Sequence[Measured], name: str, file: str | None = None) -> Measured:
    total_ns, calls = sum(row.total_ns for row in rows), sum(row.calls for row in rows)
    launches = sum(row.launches for row in rows)
    longest_ns = max((row.longest_ns for row in rows), default=0)
    return Measured(name, total_ns, max(calls, -1), launches, file, longest_ns=longest_ns)


def _grouped(items: Iterable[_Item], key: Callable[[_Item], str]) -> dict[str, list[_Item]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _kernel_families(before: Iterable[str], after: Iterable[str]) -> dict[str, str]:
    """Merge generated kernels that differ only in a number, if the numbers changed."""
    old, new = set(before), set(after)
    families = _grouped(old | new, lambda name: _KERNEL_NUMBER.sub(r"\1*", name))
    return {
        name: family
        for family, names in families.items()
        if len(names) > 1 and not all(name in old and name in new for name in names)
        for name in names
    }


def by_family(
    before: Iterable[Measured], after: Iterable[Measured], families: Mapping[str, str]
) -> list[Pair]:
    old, new = (
        {
            name: together(rows, name)
            for name, rows in _grouped(side, lambda row: families.get(row.name, row.name)).items()
        }
        for side in (before, after)
    )
    return [(old.get(name), new.get(name)) for name in old | new]


def _by_file(rows: Sequence[Measured]) -> dict[str, list[Measured]]:
    files = _grouped(sorted(rows, key=lambda row: row.line), lambda row: row.file or "")
    generated = [r for file in list(files) if _GENERATED_FILE.search(file) for r in files.pop(file)]
    if generated:
        files[GENERATED] = [together(generated, generated[0].name, GENERATED)]
    return files


def _by_ending(files: Iterable[str], parts: int) -> dict[str, list[str]]:
    return _grouped(files, lambda file: "/".join(file.split("/")[-parts:]) if parts else "")


def _in_one_file(old: list[Measured], new: list[Measured]) -> Iterator[Pair]:
    """Match rows of one name, such as lambdas. Lines may move, but they keep their order."""
    if len(old) == len(new):
        yield from zip(old, new, strict=True)
        return
    lines = {row.line: row for row in new}
    yield from ((row, lines.pop(row.line, None)) for row in old)
    yield from ((None, row) for row in lines.values())


def _same_name(before: Sequence[Measured], after: Sequence[Measured]) -> Iterator[Pair]:
    """Match files by the longest path suffix that is unambiguous."""
    old, new = _by_file(before), _by_file(after)
    for parts in reversed(range(max(file.count("/") for file in old | new) + 2)):
        endings = _by_ending(new, parts)
        for ending, files in _by_ending(old, parts).items():
            if len(files) == len(endings.get(ending, ())) == 1:
                yield from _in_one_file(old.pop(files[0]), new.pop(endings[ending][0]))
    yield from ((row, None) for rows in old.values() for row in rows)
    yield from ((None, row) for rows in new.values() for row in rows)


def by_name(before: list[Measured], after: list[Measured], processes: int) -> list[Pair]:
    return by_family(before, after, {})


def kernels(before: list[Measured], after: list[Measured], processes: int) -> list[Pair]:
    families = _kernel_families((row.name for row in before), (row.name for row in after))
    return by_family(before, after, families)


def in_files(before: list[Measured], after: list[Measured], processes: int) -> list[Pair]:
    """Match by name and by the end of the path, so that lines and checkouts may move."""
    old, new = (_grouped(side, lambda row: row.name) for side in (before, after))
    return [pair for name in old | new for pair in _same_name(old.get(name, ()), new.get(name, ()))]
