"""Read the names out of nvml.h. Types, layouts and values are left to the compiler."""

import dataclasses
import re
from collections.abc import Iterator

_LEFT_OUT = re.compile("Vgpu|Grid|^nvmlUnit")
_DECLARATOR = re.compile(r"(\w+)\s*(?:\[[^\]]*\]\s*)*$")


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[str, ...]
    """The parameters as they are declared, such as "unsigned int *count"."""


@dataclasses.dataclass(frozen=True)
class Struct:
    type: str
    """A C++ expression for the type, since some have no name."""
    fields: tuple[str, ...]


def declared_name(declaration: str) -> str:
    return str(_DECLARATOR.findall(declaration)[0])


def _body(text: str, opening: int) -> tuple[str, int]:
    """Return the text inside the brace at `opening`, and the position after its end."""
    depth = 0
    for brace in re.compile("[{}]").finditer(text, opening):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[opening + 1 : brace.start()], brace.end()
    raise ValueError("nvml.h has a brace that is never closed")


def _structs_in(body: str, owner: str) -> Iterator[Struct]:
    """The unnamed types of the members first, and then the struct itself."""
    fields: list[str] = []
    position = 0
    while mark := re.compile("[;{]").search(body, position):
        if mark[0] == ";":
            fields.append(declared_name(body[position : mark.start()]))
            position = mark.end()
            continue
        inner, after = _body(body, mark.start())
        position = body.index(";", after) + 1
        if declarator := body[after : position - 1].strip():
            fields.append(declared_name(declarator))
            yield from _structs_in(inner, f"std::remove_extent_t<decltype({owner}::{fields[-1]})>")
        else:
            fields += list(_structs_in(inner, owner))[-1].fields
    yield Struct(owner, tuple(fields))


class Header:
    def __init__(self, text: str) -> None:
        text = re.sub(r"/\*.*?\*/|//[^\n]*|\\\n", " ", text, flags=re.DOTALL)
        self._macros = dict(re.findall(r"^\s*#\s*define[ \t]+(\w+)[ \t]+(\S.*?)\s*$", text, re.M))
        self._code = re.sub(r"^\s*#.*", "", text, flags=re.MULTILINE)

    def functions(self) -> list[Function]:
        """List the functions that return a status, except those of vGPU, GRID and S-class units."""
        found = re.findall(r"nvmlReturn_t\s+DECLDIR\s+(nvml\w+)\s*\(([^)]*)\)", self._code)
        return [
            Function(name, tuple(" ".join(one.split()) for one in text.split(",") if one != "void"))
            for name, text in dict(found).items()
            if not _LEFT_OUT.search(name)
        ]

    def structs(self) -> list[Struct]:
        """Structs and unions, each after those that it holds."""
        found: list[Struct] = []
        for start in re.finditer(r"typedef\s+(?:struct|union)\s*\w*\s*\{", self._code):
            body, after = _body(self._code, start.end() - 1)
            name = re.split("[,;]", self._code[after:], maxsplit=1)[0].strip()
            if not _LEFT_OUT.search(name):
                found += _structs_in(body, name)
        return found

    def constants(self) -> list[str]:
        """The enumerators, and the macros that stand for an integer."""
        bodies = re.findall(r"\benum\s*\w*\s*\{(.*?)\}", self._code, re.DOTALL)
        items = (re.match(r"\s*(\w+)", item) for body in bodies for item in body.split(","))
        names = dict.fromkeys(item[1] for item in items if item)
        for name, value in self._macros.items():
            words = re.findall(r"\b[A-Za-z_]\w*", value)
            is_sum = re.search(r"[0-9|]", re.sub(r"\b[A-Za-z_]\w*", "", value))
            is_alias = len(words) == 1 and (words[0] in names or words[0] in self._macros)
            is_function = any(f"DECLDIR {word}(" in self._code for word in words[:1])
            if (is_sum or is_alias) and not is_function and not re.search('[":]', value):
                names[name] = None
        return list(names)
