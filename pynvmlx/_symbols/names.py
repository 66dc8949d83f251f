"""Restore the names of native functions to the form that they have in the source."""

import re

_CLONE = re.compile(
    r"( \[clone [^]]*\]| \(\.[\w.]+\)|\.(isra|constprop|part|cold|_omp_fn)[\w.]*)+$"
)
_QUALIFIERS = re.compile(r"(?<=\))( const| volatile| &&?)+$")
_MODULE_PROCEDURE = re.compile(r"__(\w+?)_MOD_(\w+)(\.\d+)?")
# A Fortran procedure with a numeric suffix is an internal (contained) procedure.
_OTHER_PROCEDURE = re.compile(r"([a-z][a-z0-9_]*)(_|\.[0-9]+)")
FORTRAN_MAIN = "MAIN__"
MAIN_PROGRAM = "(main program)"


def _without_group(name: str, opening: str, closing: str) -> str:
    """Remove the bracketed group at the end of the name, if there is one."""
    if name.endswith(closing) and not name.endswith(("operator()", "->")):
        depth = 0
        for at in range(len(name) - 1, 0, -1):
            depth += (name[at] == closing) - (name[at] == opening)
            if depth == 0:
                return name[:at]
    return name


def readable(name: str, *, is_fortran: bool) -> str:
    """Drop the parameters too, because debug information has them for only some of the calls."""
    name = _CLONE.sub("", name)
    if match := _MODULE_PROCEDURE.fullmatch(name):
        return f"{match[1]}::{match[2]}"
    if is_fortran and (match := _OTHER_PROCEDURE.fullmatch(name)):
        return match[1]
    if name == FORTRAN_MAIN:
        return MAIN_PROGRAM
    return _without_group(_QUALIFIERS.sub("", name), "(", ")")


def identifier(name: str) -> str:
    """Strip the scopes, return type and template arguments from a readable name."""
    return re.split("::| ", _without_group(name, "<", ">"))[-1]
