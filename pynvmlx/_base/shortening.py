"""Shorten names to fit, keeping what tells them apart."""

import collections
import re
import string
from collections.abc import Callable, Sequence

Measure = Callable[[str], int]
#: Returns shorter and shorter forms of a name, starting with the name itself.
Forms = Callable[[str], list[str]]

_DOTS = "..."
_SCOPE = re.compile(r"(?<!\w)\w+::|\(anonymous namespace\)::")
_LAMBDA = re.compile(r"::\{lambda#\d+\}|::operator( const)?(?=::\{)")
_WORD = re.compile(r"[^\W_]+")


def _without_inner(name: str, brackets: str, depth: int, filler: str) -> str:
    """Replace each pair of brackets that is nested within `depth` others by `filler`."""
    kept, level = [], 0
    for part in re.split(f"([{re.escape(brackets)}])", name):
        level += part == brackets[0]
        if level <= depth:
            kept.append(part)
        elif level == depth + 1 and part == brackets[0]:
            kept.append(filler)
        level -= part == brackets[1]
        if level < 0:
            break
    return "".join(kept) if level == 0 else name


def plain_forms(name: str) -> list[str]:
    return [name]


def cpp_forms(name: str) -> list[str]:
    """Return shorter and shorter forms of a demangled C++ name. Other names are kept."""
    forms = [name, name.removeprefix("void ")]
    if not re.search(r"[\w>]\(.*\)$|>$", name):
        return forms
    bare = _without_inner(forms[-1].replace("(anonymous namespace)::", ""), "()", 0, "")
    forms.append(re.sub(r"> (?=>)", ">", bare))
    # PyTorch puts a kernel's operation deep in its template arguments, so drop namespaces and
    # lambdas before those.
    forms.append(_SCOPE.sub("", _LAMBDA.sub("", forms[-1])))
    forms += [_without_inner(forms[-1], "<>", depth, "<>") for depth in (3, 2, 1)]
    return [form for form in forms if form]


def _cut(name: str, room: int, measure: Measure) -> str:
    if measure(name) <= room:
        return name
    kept = name[:room]
    while kept and measure(kept) > room - len(_DOTS):
        kept = kept[:-1]
    if name[len(kept)].isdigit():  # A truncated number would read as a different number.
        kept = kept.rstrip(string.digits)
    return kept.rstrip(". ") + _DOTS


def _differences(names: Sequence[str]) -> list[str]:
    """Return, for each name, the runs of words that are not common to all the names."""
    words = [list(_WORD.finditer(name)) for name in names]
    common = set.intersection(*({word[0] for word in own} for own in words))
    found = []
    for name, own in zip(names, words, strict=True):
        spans: list[tuple[int, int]] = []
        is_running = False
        for word in own:
            if word[0] not in common:
                spans.append((spans.pop()[0] if is_running else word.start(), word.end()))
            is_running = word[0] not in common
        found.append(_DOTS.join(dict.fromkeys(name[start:end] for start, end in spans)))
    return found


def _disambiguate(forms: Sequence[list[str]], alike: str, room: int, measure: Measure) -> list[str]:
    """Shorten again the names that all became `alike`, keeping the words in which they differ."""
    for level in reversed(range(max(map(len, forms)))):
        names = [own[min(level, len(own) - 1)] for own in forms]
        if len(set(names)) == len(names):
            break
    if all(measure(name) <= room for name in names):
        return names
    tails = [_cut(tail, room * 3 // 5, measure) for tail in _differences(names)]
    head = _cut(alike + _DOTS, room - max(map(measure, tails)), measure)
    return [head.rstrip(".") + _DOTS + tail if tail else alike for tail in tails]


def _collisions(names: Sequence[str]) -> list[list[int]]:
    indices = collections.defaultdict(list)
    for index, name in enumerate(names):
        indices[name].append(index)
    return [group for group in indices.values() if len(group) > 1]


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
    short = [
        next((form for form in own if measure(form) <= room), None) or _cut(own[-1], room, measure)
        for own in forms
    ]
    for group in _collisions(short):
        apart = _disambiguate([forms[index] for index in group], short[group[0]], room, measure)
        for index, name in zip(group, apart, strict=True):
            short[index] = name
    for group in _collisions(short):
        for count, index in enumerate(group, 1):
            mark = f" #{count}"
            short[index] = _cut(short[index], room - len(mark), measure) + mark
    shortened = dict(zip(different, short, strict=True))
    return [shortened[name] for name in names]
