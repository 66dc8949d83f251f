"""Shorten names to fit, keeping what tells them apart."""

import collections
import itertools
import re
import string
from collections.abc import Callable, Sequence

from pynvmlx._base import cpp_names

Measure = Callable[[str], int]
#: Returns shorter and shorter forms of a name, starting with the name itself.
Forms = Callable[[str], list[str]]

_DOTS = "..."
_WORD = re.compile(r"[^\W_]+")
#: The words of a C++ name that nearly every kernel could have.
_CPP_FILLER = re.compile(
    r"(?<=[^\W_])_(kernel|cuda|impl|grid_stride|and_transform)(?![^\W_])|^launch_"
)
_VARIANT = re.compile(r"^(vectorized|unrolled)_(?=elementwise)|_for_multi_outputs")
_GENERATED = re.compile(r"(triton|cudnn|cutlass|sm\d+_xmma)_\w+")
#: The same for generated names, with the operators that Inductor lists but that only make views.
_GENERATED_FILLER = re.compile(
    r"_+(unsafe_view|view|permute|transpose|expand|unsqueeze|t|fused|native"
    r"|generated|fort|xmma|indexed|execute|kernel|5x|warp(group)?size\w*?)(?![^\W_])|tilesize"
)
_INDUCTOR_COPIES = re.compile(r"_+(to_copy|clone)(?=_)")


def plain_forms(name: str) -> list[str]:
    return [name]


def _operation_forms(parts: cpp_names.Parts) -> list[str]:
    """Return forms in which only the operation and the data type are left of the arguments."""
    function, operation = (_CPP_FILLER.sub("", each) for each in (parts.function, parts.operation))
    whole, general = parts.function, _VARIANT.sub("", function)
    if parts.is_launcher and not operation and parts.namespace:
        whole = function = general = f"{parts.namespace.rpartition('::')[2]}::{whole}"
    steps = [
        (whole, operation, parts.data_type),
        (function, operation, parts.data_type),
        (general, operation, parts.data_type),
        (general, operation),
    ]
    if operation and parts.is_launcher:
        steps.append((operation,))
    forms = [f"{head}<{', '.join(filter(None, rest))}>".removesuffix("<>") for head, *rest in steps]
    return forms + _generated_forms(forms[-1])


def _generated_forms(name: str) -> list[str]:
    if not _GENERATED.fullmatch(name):
        return []
    plain = _GENERATED_FILLER.sub("", name).replace("__", "_")
    return [plain, _INDUCTOR_COPIES.sub("", plain)]


def cpp_forms(name: str) -> list[str]:
    """Return shorter and shorter forms of a kernel's or a C++ function's name."""
    forms = [name, name.removeprefix("void ")]
    if re.search(r"[\w>]\(.*\)$|>$", name):
        forms.append(cpp_names.without_parameters(forms[-1]))
        forms.append(cpp_names.without_scopes(forms[-1]))
    if forms[-1].endswith(">") or name.startswith("_Z"):
        forms += _operation_forms(cpp_names.parts(name))
    else:
        forms += _generated_forms(forms[-1])
    return [form for form in forms if form] or [name]


def brief_cpp_forms(name: str) -> list[str]:
    """The same, but a template is shown by its operation even where its whole name would fit."""
    is_template = "<" in name and not name.startswith("<")
    return [_operation_forms(cpp_names.parts(name))[0] if is_template else name, *cpp_forms(name)]


def _cut(name: str, room: int, measure: Measure) -> str:
    if measure(name) <= room:
        return name
    kept = name[:room]
    while kept and measure(kept) > room - len(_DOTS):
        kept = kept[:-1]
    if name[len(kept)].isdigit():  # A truncated number would read as a different number.
        kept = kept.rstrip(string.digits)
    return kept.rstrip(". ") + _DOTS


def _fitted(forms: Sequence[str], room: int, measure: Measure) -> str:
    fitting = (form for form in forms if measure(form) <= room)
    return next(fitting, None) or _cut(forms[-1], room, measure)


def _collisions(names: Sequence[str]) -> list[list[int]]:
    indices = collections.defaultdict(list)
    for index, name in enumerate(names):
        indices[name].append(index)
    return [group for group in indices.values() if len(group) > 1]


def _differences(names: Sequence[str]) -> list[str]:
    """Return, for each name, its word at each place where it parts from those still like it."""
    found: list[list[str]] = [[] for _ in names]
    alike = [list(range(len(names)))]
    for column in itertools.zip_longest(*map(_WORD.findall, names), fillvalue=""):
        groups, alike = alike, []
        for group in groups:
            own = [column[index] for index in group]
            for index in group if len(set(own)) > 1 else ():
                found[index].append(column[index])
            alike += [[group[at] for at in same] for same in _collisions(own)]
    return [" ".join(filter(None, own)) for own in found]


def _disambiguate(forms: Sequence[list[str]], room: int, measure: Measure) -> list[str]:
    """Shorten again the names that became the same, and add the words in which they differ."""
    for level in reversed(range(max(map(len, forms)))):
        names = [own[min(level, len(own) - 1)] for own in forms]
        if len(set(names)) == len(names):
            break
    if all(measure(name) <= room for name in names):
        return names
    tails = [_cut(tail, room * 2 // 5, measure) for tail in _differences(names)]
    tails = [f" [{tail}]" if tail else "" for tail in tails]
    rest = room - max(map(measure, tails))
    return [_fitted(own, rest, measure) + tail for own, tail in zip(forms, tails, strict=True)]


def room_wanted(names: Sequence[str], forms_of: Forms, measure: Measure) -> int:
    """Return the width at which no name is truncated and no two look the same."""
    different = list(set(names))
    shortest = [forms_of(name)[-1] for name in different]
    whole = [different[index] for group in _collisions(shortest) for index in group]
    return max(map(measure, shortest + whole), default=0)


def shorten(names: Sequence[str], room: int, forms_of: Forms, measure: Measure = len) -> list[str]:
    """Shorten each name to at most `room` columns. Different names stay different."""
    different = list(dict.fromkeys(names))
    forms = [forms_of(name) for name in different]
    short = [_fitted(own, room, measure) for own in forms]
    for group in _collisions(short):
        apart = _disambiguate([forms[index] for index in group], room, measure)
        for index, name in zip(group, apart, strict=True):
            short[index] = name
    numbers = itertools.count(1)
    while groups := _collisions(short):
        for index in itertools.chain(*groups):
            mark = f" #{next(numbers)}"
            short[index] = _cut(short[index], room - len(mark), measure) + mark
    shortened = dict(zip(different, short, strict=True))
    return [shortened[name] for name in names]
