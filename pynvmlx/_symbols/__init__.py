"""Symbolize native frames: turn addresses into functions and lines. This needs no NumPy."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from pynvmlx._model.frames import CodeAddress, Frame, at

_TIMEOUT_S = 120.0


class Symbols:
    """Finds the frames at each address, outermost first. Inlined calls give several frames.

    A module without a build id is read only if it has not changed since `unchanged_since_ns`.
    """

    def __init__(
        self,
        known: Mapping[CodeAddress, list[Frame]] | None = None,
        *,
        keeps_source: bool = True,
        unchanged_since_ns: int | None = None,
    ) -> None:
        self._known = known or {}
        self._keeps_source, self._unchanged_since_ns = keeps_source, unchanged_since_ns
        #: The frames that were read from modules, and notes on what they lack. Both can be saved.
        self.found: dict[CodeAddress, list[Frame]] = {}
        self.notes_on_found: dict[str, None] = {}
        self._failures: dict[str, None] = {}

    @property
    def notes(self) -> list[str]:
        return [*self._failures, *self.notes_on_found]

    def look_up(self, code_addresses: Iterable[CodeAddress]) -> dict[CodeAddress, list[Frame]]:
        code_addresses = list(code_addresses)
        wanted: dict[tuple[str, str], set[int]] = defaultdict(set)
        for code in code_addresses:
            path, build_id, address = code
            if path and address >= 0 and code not in self._known and code not in self.found:
                wanted[path, build_id].add(address)
        deadline = time.monotonic() + _TIMEOUT_S
        for (path, build_id), addresses in wanted.items():
            self._read(path, build_id, sorted(addresses), deadline)
        return {
            code: self._known.get(code) or self.found.get(code) or [at(code)]
            for code in code_addresses
        }

    def _read(self, path: str, build_id: str, addresses: list[int], deadline: float) -> None:
        # Most recordings have no native frames, so these imports are delayed.
        from pynvmlx._symbols.modules import Module
        from pynvmlx._symbols.symbolizers import SymbolizeError

        try:
            module = Module(path, build_id, addresses, self._unchanged_since_ns, deadline)
        except SymbolizeError as reason:
            self._failures[f"Frames in {path} are shown as addresses, because {reason}."] = None
            return
        for address in addresses:
            frames = module.frames(address, keeps_source=self._keeps_source)
            self.found[path, build_id, address] = frames
        self.notes_on_found |= module.notes
