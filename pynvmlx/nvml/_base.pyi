from typing import Any

from typing_extensions import disjoint_base

__all__ = ["Device"]

@disjoint_base
class Device:
    @property
    def ptr(self) -> int: ...

class Result:
    def _asdict(self) -> dict[str, Any]: ...
