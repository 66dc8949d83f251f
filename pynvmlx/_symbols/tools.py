"""Ask whichever symboliser is installed for the functions and lines at a module's addresses."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

# Binutils comes last. It misnames some inlined C++ functions, and before 2.41 some files.
_FLAGS = {"llvm-symbolizer": ["--output-style=GNU"], "eu-addr2line": ["-A"], "addr2line": []}
_BINUTILS = "addr2line"
# The first has each of them fetch debug information over the network.
_UNWANTED_VARIABLES = "DEBUGINFOD_URLS", "LLVM_SYMBOLIZER_OPTS"
_LOCATION = re.compile(r"(.*?):([0-9]{1,9})(?::[0-9]+)?(?: \(discriminator [0-9]+\))?")


class NoAnswerError(Exception):
    """Why a module's addresses have no names, and the cure, to follow "as"."""


class Call(NamedTuple):
    """What is not known is empty, or -1."""

    function: str
    file: str
    line: int


class Answer(NamedTuple):
    #: For each address, the innermost first.
    calls: dict[int, list[Call]]
    is_from_binutils: bool


def _call(function: str, location: str) -> Call:
    function = "" if function == "??" else function.partition(" inlined at ")[0]
    match = _LOCATION.fullmatch(location)
    if match and int(match[2]) and match[1] not in ("", "??"):
        return Call(function, os.path.normpath(match[1]), int(match[2]))
    return Call(function, "", -1)


def _parse(output: str, addresses: Sequence[int]) -> dict[int, list[Call]] | None:
    _, *parts = re.split(r"^(0x[0-9a-f]+)\n", output, flags=re.MULTILINE)
    blocks = [block.rstrip("\n").split("\n") for block in parts[1::2]]
    if [int(text, 16) for text in parts[::2]] != addresses or any(len(b) % 2 for b in blocks):
        return None
    calls = (list(map(_call, lines[::2], lines[1::2])) for lines in blocks)
    return dict(zip(addresses, calls, strict=True))


def ask(path: str, addresses: list[int], deadline: float) -> Answer:
    """The path is absolute, so it is never taken for a flag. The deadline is monotonic."""
    environment = {k: v for k, v in os.environ.items() if k not in _UNWANTED_VARIABLES}
    problem = "no symboliser was found"
    for name, flags in _FLAGS.items():
        if not (program := shutil.which(name)):
            continue
        problem = f"{name} failed on it"
        try:
            result = subprocess.run(
                [program, *flags, "-a", "-f", "-i", "-C", "-e", path],
                input="".join(f"{address:#x}\n" for address in addresses).encode(),
                capture_output=True,
                env=environment | {"LC_ALL": "C"},
                timeout=max(deadline - time.monotonic(), 0),
                check=False,  # elfutils exits with 1 if the last address is not known.
            )
        except subprocess.TimeoutExpired:
            raise NoAnswerError(
                f"{name} took too long. Read the recording again when the files are quick to reach"
            ) from None
        except OSError:
            continue
        if result.returncode >= 0 and (calls := _parse(os.fsdecode(result.stdout), addresses)):
            return Answer(calls, name == _BINUTILS)
    raise NoAnswerError(f"{problem}. Install llvm-symbolizer, elfutils or binutils")
