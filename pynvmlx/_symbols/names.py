"""Native functions' names, as their authors wrote them."""

import re

_CLONE = re.compile(
    r"( \[clone [^]]*\]| \(\.[\w.]+\)|\.(isra|constprop|part|cold|_omp_fn)[\w.]*)+$"
)
_QUALIFIERS = re.compile(r"(?<=\))( const| volatile| &&?)+$")
_MODULE_PROCEDURE = re.compile(r"__(\w+?)_MOD_(\w+)(\.\d+)?")
# The one with a number is contained in another.
_OTHER_PROCEDURE = re.compile(r"([a-z][a-z0-9_]*)(_|\.[0-9]+)")
FORTRAN_MAIN = "MAIN__"
MAIN_PROGRAM = "(main program)"


def _without_group(name: str, opening: str, closing: str) -> str:
    """Without the bracketed group in which it ends, if it does."""
    if name.endswith(closing) and not name.endswith(("operator()", "->")):
        depth = 0
        for at in range(len(name) - 1, 0, -1):
            depth += (name[at] == closing) - (name[at] == opening)
            if depth == 0:
                return name[:at]
    return name


def readable(name: str, *, is_fortran: bool) -> str:
    """Without parameters, which debug information lacks for some calls of the same function."""
    name = _CLONE.sub("", name)
    if match := _MODULE_PROCEDURE.fullmatch(name):
        return f"{match[1]}::{match[2]}"
    if is_fortran and (match := _OTHER_PROCEDURE.fullmatch(name)):
        return match[1]
    if name == FORTRAN_MAIN:
        return MAIN_PROGRAM
    return _without_group(_QUALIFIERS.sub("", name), "(", ")")


def identifier(name: str) -> str:
    """Of a readable name: without its scopes, result type and template arguments."""
    return re.split("::| ", _without_group(name, "<", ">"))[-1]
