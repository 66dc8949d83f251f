"""Recognize nvcc's host-side launch functions, which have the name and line of their kernel."""

import re

from pynvmlx._symbols.elf import Elf

_STUB = "__device_stub_"
_LENGTH = re.compile(r"L?([0-9]{1,9})")


def _parts(symbol: str) -> tuple[tuple[str, ...], str]:
    """Split a mangled symbol into its scopes and name, and the rest, which identifies overloads."""
    symbol = symbol.partition(".")[0]
    if not symbol.startswith("_Z"):
        return (symbol,), ""
    is_nested = symbol.startswith("_ZN")
    words: list[str] = []
    at = 2 + is_nested
    while (is_nested or not words) and (length := _LENGTH.match(symbol, at)):
        at = length.end() + int(length[1])
        words.append(symbol[length.end() : at])
    # Host code and device code mangle an anonymous namespace differently.
    return tuple(word for word in words if not word.startswith("_GLOBAL__N")), symbol[at:]


class KernelStubs:
    """The kernels of a module, found by their stubs, whose names contain the kernel's name."""

    def __init__(self, elf: Elf) -> None:
        stubs = (word for symbol in elf.symbols_with(_STUB) for word in _parts(symbol)[0])
        self._mangled = {_parts(s.removeprefix(_STUB)) for s in stubs if s.startswith(_STUB)}
        self.identifiers = {words[-1] for words, _ in self._mangled if words}

    def has_symbol(self, symbol: str) -> bool:
        words, rest = _parts(symbol)
        return (words, rest) in self._mangled if rest else bool(self.identifiers & set(words))
