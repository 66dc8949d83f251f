import sys

from typing_extensions import Buffer, disjoint_base

@disjoint_base
class Memory(Buffer):
    if sys.version_info >= (3, 12):
        def __buffer__(self, flags: int, /) -> memoryview: ...
