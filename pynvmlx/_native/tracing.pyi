from typing import Any, NamedTuple

from typing_extensions import Self, disjoint_base

from pynvmlx._native.memory import Memory

class Batch(NamedTuple):
    start_ns: int
    end_ns: int
    has_work_in_flight: bool
    tables: dict[str, Memory]
    new_names: list[str]
    new_frames: list[dict[str, Any]]
    new_stacks: list[tuple[int, int]]
    notes: list[str]
    losses: dict[str, int]

@disjoint_base
class Tracer:
    def __new__(
        cls,
        *,
        api: bool,
        allocations: bool,
        memory: bool,
        whole_graphs: bool,
        stacks: bool,
        native_stacks: bool,
        operators: bool,
        pc_sampling: bool,
        max_bytes: int,
        default_calls: bool = False,
        small_arrays: bool = True,
    ) -> Self: ...
    @property
    def is_inherited(self) -> bool: ...
    def close(self) -> None: ...
    def wait(self, timeout_ns: int) -> bool: ...
    def finish(self, detach: bool, other_threads: list[int]) -> str | None: ...
    def read(self) -> Batch: ...
