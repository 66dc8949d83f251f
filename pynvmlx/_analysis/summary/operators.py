"""Tell PyTorch's operators from other ranges, by their names."""

import re
from collections.abc import Iterable

#: The autograd engine opens this range around each backward node, which has a range of its own.
_ENGINE = "autograd::engine::evaluate_function: "
_OF_PYTORCH = ("aten::", "c10d::", _ENGINE)
# A namespace that begins with a capital is a C++ class.
_OPERATOR = re.compile(r"[a-z_]\w*::\w+(\.\w+)?")
_EMIT_NVTX_DETAILS = re.compile(r", (?:(?:stashed )?seq|op_id|sizes|input_op_ids) ?=")


def operators_of(range_names: Iterable[str]) -> dict[str, str]:
    """Map the names of ranges that are operators or backward nodes to the names of their rows.

    C++ libraries also call ranges `namespace::name`, so those count only beside PyTorch's own.
    """
    names = list(range_names)
    if not any(name.startswith(_OF_PYTORCH) for name in names):
        return {}
    bare = {name: _EMIT_NVTX_DETAILS.split(name, maxsplit=1)[0] for name in names}
    nodes = {name.removeprefix(_ENGINE) for name in bare.values() if name.startswith(_ENGINE)}
    # The node of a custom autograd function `F` is `FBackward`, and its forward range is `F`.
    nodes |= {node.removesuffix("Backward") for node in nodes}
    return {name: row for name, row in bare.items() if row in nodes or _OPERATOR.fullmatch(row)}


def are_of_operators(range_names: list[str]) -> list[bool]:
    """Return whether each range is an operator, or the autograd engine's range around one."""
    operators = operators_of(range_names)
    return [name in operators or name.startswith(_ENGINE) for name in range_names]
