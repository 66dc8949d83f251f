from typing import Any

from typing_extensions import Never, disjoint_base

__all__ = ["Device"]

@disjoint_base
class Handle:
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...
    @property
    def ptr(self) -> int: ...

class Device(Handle): ...

class Result:
    def _asdict(self) -> dict[str, Any]: ...
