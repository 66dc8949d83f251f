"""What each function that XLA compiled needs, from the marks that the core leaves."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pynvmlx._base.formatting import size

_MARK = re.compile(
    r"XlaMemory:#name=(.*),arguments=(\d+),outputs=(\d+),donated=(\d+),temporaries=(\d+)#"
)


class Needs(NamedTuple):
    """For one call, on one GPU. Outputs that take the place of donated arguments are in both."""

    name: str
    argument_bytes: int
    output_bytes: int
    donated_bytes: int
    temporary_bytes: int

    @property
    def new_bytes(self) -> int:
        return self.output_bytes - self.donated_bytes + self.temporary_bytes

    def text(self) -> str:
        donated = f", of which {size(self.donated_bytes)} is donated" * bool(self.donated_bytes)
        return (
            f"A call of {self.name} needs {size(self.temporary_bytes)} of temporaries and "
            f"{size(self.output_bytes)} of outputs, beside {size(self.argument_bytes)} of "
            f"arguments{donated}."
        )


def needs_in(names: Iterable[str]) -> list[Needs]:
    """The function that allocates the most comes first."""
    marks = filter(None, map(_MARK.fullmatch, names))
    found = {
        Needs(re.sub(r"^(jit|pmap)_(.*)", r"\1(\2)", mark[1]), *map(int, mark.groups()[1:]))
        for mark in marks
    }
    return sorted(found, key=lambda needs: (-needs.new_bytes, needs))
