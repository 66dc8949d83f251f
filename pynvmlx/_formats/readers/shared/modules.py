"""Give each nn.Module a path from how the calls nest, since profiles lack the attribute names."""

import collections
from collections.abc import Iterator, Sequence

from pynvmlx._formats.readers.shared.nesting import MAX_DEPTH
from pynvmlx._model.frames import Frame

_NONE = -1


def with_paths(stacks: Sequence[tuple[int, int]], frames: Sequence[Frame]) -> Iterator[Frame]:
    """Yield the innermost frame of each stack, with a path as the function of a module's frame.

    A stack is its parent and an index into `frames`, which have one entry for each instance of a
    module. The stacks are in the order of their first calls.
    """
    # For each stack, the stack that ends with the nearest module above it.
    enclosing: list[int] = []
    for parent, _ in stacks:
        is_nearest = parent == _NONE or frames[stacks[parent][1]].kind == "module"
        enclosing.append(parent if is_nearest else enclosing[parent])
    calls = [
        (_NONE if above == _NONE else stacks[above][1], own)
        for above, (_, own) in zip(enclosing, stacks, strict=True)
        if frames[own].kind == "module"
    ]
    owners = _owners(calls)
    names = _names([call for call in calls if call[0] != _NONE or owners[call[1]] == _NONE], frames)
    paths: dict[int, str] = {}
    for stack, (above, (_, own)) in enumerate(zip(enclosing, stacks, strict=True)):
        if frames[own].kind != "module":
            yield frames[own]
            continue
        if above == _NONE:
            # A layer that is called by itself, as in a recomputation, keeps its place in the model.
            parts = [names[owners[each], each] for each in _outward(owners, own)][::-1]
        else:
            parts = [paths[above], names[stacks[above][1], own]]
        paths[stack] = ".".join(parts)
        yield frames[own]._replace(function=paths[stack])


def _outward(owners: dict[int, int], module: int) -> Iterator[int]:
    for _ in range(MAX_DEPTH):
        if module == _NONE:
            return
        yield module
        module = owners[module]


def _owners(calls: Sequence[tuple[int, int]]) -> dict[int, int]:
    """Map each module to the first one that called it, unless that would close a cycle."""
    owners = {module: _NONE for _, module in calls}
    for caller, module in calls:
        if owners[module] == _NONE and module not in _outward(owners, caller):
            owners[module] = caller
    return owners


def _names(calls: Sequence[tuple[int, int]], frames: Sequence[Frame]) -> dict[tuple[int, int], str]:
    """Number the modules of each class among those that one module calls."""
    siblings: dict[tuple[int, str | None], list[int]] = collections.defaultdict(list)
    for caller, module in dict.fromkeys(calls):
        siblings[caller, frames[module].module].append(module)
    return {
        (caller, module): f"{kind}_{number}" if caller != _NONE or len(alike) > 1 else f"{kind}"
        for (caller, kind), alike in siblings.items()
        for number, module in enumerate(alike)
    }
