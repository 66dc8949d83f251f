"""Tell the host function that nvcc gives a kernel's name and line from the user's own."""

import re

from pynvmlx._symbols.elf import Elf

_STUB = "__device_stub_"
_LENGTH = re.compile(r"L?([0-9]{1,9})")


def _parts(symbol: str) -> tuple[tuple[str, ...], str]:
    """The scopes and name in a mangled symbol, and the rest, which tells overloads apart."""
    symbol = symbol.partition(".")[0]
    if not symbol.startswith("_Z"):
        return (symbol,), ""
    is_nested = symbol.startswith("_ZN")
    words: list[str] = []
    at = 2 + is_nested
    while (is_nested or not words) and (length := _LENGTH.match(symbol, at)):
        at = length.end() + int(length[1])
        words.append(symbol[length.end() : at])
    # The host and the GPU have different names for an unnamed namespace.
    return tuple(word for word in words if not word.startswith("_GLOBAL__N")), symbol[at:]


class Kernels:
    """Those of a module. Each has a stub there whose name holds the kernel's mangled one."""

    def __init__(self, elf: Elf) -> None:
        stubs = (word for symbol in elf.symbols_with(_STUB) for word in _parts(symbol)[0])
        self._mangled = {_parts(s.removeprefix(_STUB)) for s in stubs if s.startswith(_STUB)}
        self.identifiers = {words[-1] for words, _ in self._mangled if words}

    def has_symbol(self, symbol: str) -> bool:
        words, rest = _parts(symbol)
        return (words, rest) in self._mangled if rest else bool(self.identifiers & set(words))
