"""The paths of a model's modules, and which of them are repeated layers."""

import collections
import itertools
import re
import statistics
from collections.abc import Iterable, Mapping

from pynvmlx._model.frames import Frame

#: The class of the model, and then the name of each module in the one before.
Path = tuple[str, ...]

# PyTorch numbers the members of a list as "3". Flax and torch.profiler number them as "Dense_3".
_NUMBER = re.compile(r"(?<![^_])\d+$")


def path_of(frame: Frame) -> Path:
    return tuple(frame.function.split("."))


def pattern_of(name: str) -> str:
    return _NUMBER.sub("*", name)


def repeated(types: Mapping[Path, str | None]) -> set[Path]:
    """Return the layers: among numbered siblings, the class that most often follows itself."""
    siblings = collections.defaultdict(set)
    for path in {known[:length] for known in types for length in range(1, len(known) + 1)}:
        siblings[(*path[:-1], pattern_of(path[-1]))].add(path)
    layers = set()
    for group in siblings.values():
        classes = map(types.get, sorted(group, key=lambda path: (len(path[-1]), path)))
        if repeats := [kind for kind, after in itertools.pairwise(classes) if kind == after]:
            kind = statistics.mode(repeats)
            layers |= {path for path in group if types.get(path) == kind}
    return layers


def only_model(paths: Iterable[Path]) -> str | None:
    """Return the only root that has children. Its name can be left out of their paths."""
    roots = {path[0] for path in paths if len(path) > 1}
    return roots.pop() if len(roots) == 1 else None


def name_of(path: Path, model: str | None) -> str:
    """Leave the model's class out, unless the path would then begin with a bare number."""
    is_named = len(path) > 1 and pattern_of(path[1]) != "*"
    return ".".join(path[1:] if is_named and path[0] == model else path)


def with_folded_names(frames: list[Frame]) -> list[Frame]:
    """Give repeated layers one name, such as `layers.*.mlp`."""
    types = {path_of(frame): frame.module for frame in frames if frame.kind == "module"}
    layers, model = repeated(types), only_model(types)

    def folded(path: Path) -> str:
        parts = (pattern_of(n) if path[: i + 1] in layers else n for i, n in enumerate(path))
        return name_of(tuple(parts), model)

    return [f._replace(function=folded(path_of(f))) if f.kind == "module" else f for f in frames]
