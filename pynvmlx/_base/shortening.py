"""Shorten names to fit, keeping what tells them apart."""

import collections
import re
import string
from collections.abc import Callable, Sequence

Measure = Callable[[str], int]
#: Gives ever shorter spellings of a name, from the name itself.
Forms = Callable[[str], list[str]]

_DOTS = "..."
_SCOPE = re.compile(r"(?<!\w)\w+::|\(anonymous namespace\)::")
_LAMBDA = re.compile(r"::\{lambda#\d+\}|::operator( const)?(?=::\{)")
_WORD = re.compile(r"[^\W_]+")


def _without_inner(name: str, brackets: str, depth: int, filler: str) -> str:
    """With the filler for each pair of brackets that lies within `depth` others."""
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
    """Of a demangled name. A name of another kind stays as it is."""
    forms = [name, name.removeprefix("void ")]
    if not re.search(r"[\w>]\(.*\)$|>$", name):
        return forms
    bare = _without_inner(forms[-1].replace("(anonymous namespace)::", ""), "()", 0, "")
    forms.append(re.sub(r"> (?=>)", ">", bare))
    # PyTorch names a kernel's operation deep among its template arguments, and namespaces and
    # lambdas say less than that does.
    forms.append(_SCOPE.sub("", _LAMBDA.sub("", forms[-1])))
    forms += [_without_inner(forms[-1], "<>", depth, "<>") for depth in (3, 2, 1)]
    return [form for form in forms if form]


def _cut(name: str, room: int, measure: Measure) -> str:
    if measure(name) <= room:
        return name
    kept = name[:room]
    while kept and measure(kept) > room - len(_DOTS):
        kept = kept[:-1]
    if name[len(kept)].isdigit():  # A part of a pid or a size would read as another number.
        kept = kept.rstrip(string.digits)
    return kept.rstrip(". ") + _DOTS


def _differences(names: Sequence[str]) -> list[str]:
    """Of each name, the stretches of words that not all of the names have."""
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


def _told_apart(forms: Sequence[list[str]], alike: str, room: int, measure: Measure) -> list[str]:
    """Names that were all shortened to `alike`, from their shortest spellings that differ."""
    for level in reversed(range(max(map(len, forms)))):
        names = [own[min(level, len(own) - 1)] for own in forms]
        if len(set(names)) == len(names):
            break
    if all(measure(name) <= room for name in names):
        return names
    tails = [_cut(tail, room * 3 // 5, measure) for tail in _differences(names)]
    head = _cut(alike + _DOTS, room - max(map(measure, tails)), measure)
    return [head.rstrip(".") + _DOTS + tail if tail else alike for tail in tails]


def _alike(names: Sequence[str]) -> list[list[int]]:
    places = collections.defaultdict(list)
    for place, name in enumerate(names):
        places[name].append(place)
    return [group for group in places.values() if len(group) > 1]


def room_wanted(names: Sequence[str], forms_of: Forms, measure: Measure) -> int:
    """Enough columns that no name is cut, and no two look alike."""
    different = list(set(names))
    shortest = [forms_of(name)[-1] for name in different]
    whole = [different[place] for group in _alike(shortest) for place in group]
    return max(map(measure, shortest + whole), default=0)


def shorten(names: Sequence[str], room: int, forms_of: Forms, measure: Measure = len) -> list[str]:
    """Each name in at most `room` columns. Names that differ still do."""
    different = list(dict.fromkeys(names))
    forms = [forms_of(name) for name in different]
    short = [
        next((form for form in own if measure(form) <= room), None) or _cut(own[-1], room, measure)
        for own in forms
    ]
    for group in _alike(short):
        apart = _told_apart([forms[place] for place in group], short[group[0]], room, measure)
        for place, name in zip(group, apart, strict=True):
            short[place] = name
    for group in _alike(short):
        for count, place in enumerate(group, 1):
            mark = f" #{count}"
            short[place] = _cut(short[place], room - len(mark), measure) + mark
    spelled = dict(zip(different, short, strict=True))
    return [spelled[name] for name in names]
