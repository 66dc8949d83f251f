"""Look a field up by name, and list them all."""

from collections.abc import Iterable, Iterator

from pynvmlx._cli.query.field import Field
from pynvmlx._cli.query.problems import BAD_ARGUMENT, QueryError
from pynvmlx._cli.query.table import FAMILIES, LACKING

BY_NAME = {
    name: field
    for family in FAMILIES.values()
    for field in family
    for name in (field.name, *field.aliases)
}


def find(name: str) -> Field:
    if name in BY_NAME:
        return BY_NAME[name]
    import difflib
    import fnmatch

    if any(fnmatch.fnmatchcase(name, pattern) for pattern in LACKING):
        problem = f"pynvmlx lacks nvidia-smi's field {name!r}. Leave it out, or ask nvidia-smi."
    else:
        problem = f"{name!r} is not a valid field to query."
        for close in difflib.get_close_matches(name.strip().lower(), BY_NAME, n=1):
            problem += f" Did you mean {close!r}?"
    raise QueryError(f"{problem} `pynvmlx query --help-query-gpu` lists the fields.", BAD_ARGUMENT)


def described(family: Iterable[Field]) -> Iterator[str]:
    for field in family:
        yield "  " + ", ".join([field.header, *field.aliases])
        yield f"      {field.description}."


def manual() -> str:
    lines = ["The fields of --query-gpu, each with its unit and its other names."]
    for title, family in FAMILIES.items():
        lines += ["", title, *described(family)]
    lines += ["", "Only nvidia-smi has", *(f"  {pattern}" for pattern in LACKING)]
    return "\n".join(lines) + "\n"
