"""Turn the addresses of native frames into functions and lines. This needs no NumPy."""

from collections.abc import Iterable

from pynvmlx import _frames
from pynvmlx._frames import Frame, Place


class Symbols:
    """The frames at each place, outermost first: there are several where calls were inlined."""

    def __init__(self, *, keeps_source: bool = True, unchanged_since_ns: int | None = None) -> None:
        self.notes: list[str] = []

    def look_up(self, places: Iterable[Place]) -> dict[Place, list[Frame]]:
        return {place: [_frames.at(place)] for place in places}
