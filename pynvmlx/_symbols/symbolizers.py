"""Run an installed symbolizer to get the functions and lines at addresses in a module."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

# Binutils comes last. It misnames some inlined C++ functions, and (before 2.41) some files.
_FLAGS = {
    "llvm-symbolizer": ["--output-style=GNU", "--verbose"],
    "eu-addr2line": ["-A"],
    "addr2line": [],
}
_BINUTILS = "addr2line"
# DEBUGINFOD_URLS would make the symbolizers download debug information from the network.
_UNWANTED_VARIABLES = "DEBUGINFOD_URLS", "LLVM_SYMBOLIZER_OPTS"
_LOCATION = re.compile(r"(.*?):([0-9]{1,9})(?::[0-9]+)?(?: \(discriminator [0-9]+\))?")

# A function name, followed by its location on one line, or (from LLVM) by indented fields.
_CALL = re.compile(r"(.*)\n((?:  [A-Za-z ]+: .*\n)+|.*\n)")


class SymbolizeError(Exception):
    """Says why a module cannot be symbolized and what to do. The text follows "because"."""


class Call(NamedTuple):
    """An unknown field is "" or -1."""

    function: str
    file: str
    line: int
    first_line: int = -1


class Symbolized(NamedTuple):
    #: The calls at each address, innermost first.
    calls: dict[int, list[Call]]
    is_from_binutils: bool


def _call(function: str, location: str) -> Call:
    function = "" if function == "??" else function.partition(" inlined at ")[0]
    fields = dict(re.findall(r"^  ([A-Za-z ]+): (.*)", location, re.MULTILINE))
    file = fields.get("Filename")
    match = _LOCATION.fullmatch(f"{file}:{fields.get('Line')}" if file else location.rstrip("\n"))
    if not match or not int(match[2]) or match[1] in ("", "??"):
        return Call(function, "", -1)
    first = fields.get("Function start line", "")
    is_in_file = (fields.get("Function start filename") or file) == file
    is_known = is_in_file and re.fullmatch("[0-9]{1,9}", first)
    return Call(function, os.path.normpath(match[1]), int(match[2]), int(first) if is_known else -1)


def _parse(output: str, addresses: Sequence[int]) -> dict[int, list[Call]] | None:
    _, *parts = re.split(r"^(0x[0-9a-f]+)\n", output, flags=re.MULTILINE)
    blocks = [block.rstrip("\n") + "\n" for block in parts[1::2]]
    if [int(text, 16) for text in parts[::2]] != addresses or any(_CALL.sub("", b) for b in blocks):
        return None
    calls = ([_call(*call) for call in _CALL.findall(block)] for block in blocks)
    return dict(zip(addresses, calls, strict=True))


def symbolize(path: str, addresses: list[int], deadline: float) -> Symbolized:
    """`path` must be absolute, so that it cannot look like a flag. `deadline` is monotonic time."""
    environment = {k: v for k, v in os.environ.items() if k not in _UNWANTED_VARIABLES}
    problem = "no symbolizer was found"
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
            raise SymbolizeError(
                f"{name} took too long. Read the recording again when the file system is less busy"
            ) from None
        except OSError:
            continue
        if result.returncode >= 0 and (calls := _parse(os.fsdecode(result.stdout), addresses)):
            return Symbolized(calls, name == _BINUTILS)
    raise SymbolizeError(f"{problem}. Install llvm-symbolizer, elfutils or binutils")
