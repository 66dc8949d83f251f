"""Read CUDA_VISIBLE_DEVICES as the CUDA driver does."""

import re
from collections.abc import Sequence


def uuid_digits(text: str) -> str:
    """The hexadecimal digits of a UUID or of its start, with or without GPU- or MIG- before it."""
    digits = re.match(r"(?:GPU-|MIG-)?([0-9a-fA-F-]*)", text)
    return digits[1].replace("-", "").lower()[:32] if digits else ""


def _by_number(entry: str, uuids: Sequence[str]) -> int | None:
    number = re.match(r"\s*[+-]?[0-9]+", entry)  # As strtol does, it ignores what follows.
    return int(number[0]) if number and 0 <= int(number[0]) < len(uuids) else None


def _by_uuid(entry: str, uuids: Sequence[str]) -> int | None:
    start = uuid_digits(entry) if entry.startswith("GPU-") else ""
    matches = [i for i, uuid in enumerate(uuids) if start and uuid_digits(uuid).startswith(start)]
    return matches[0] if len(matches) == 1 else None


def select(variable: str | None, uuids: Sequence[str]) -> list[int]:
    """The positions in `uuids`, which is in CUDA's full order, that the variable leaves visible.

    The first entry decides between numbers and UUIDs, the list ends at an entry that names no GPU,
    and naming one twice hides them all.
    """
    if variable is None:
        return list(range(len(uuids)))
    find = _by_uuid if variable.startswith("GPU-") else _by_number
    visible: list[int] = []
    for entry in variable.split(","):
        position = find(entry, uuids)
        if position is None:
            break
        if position in visible:
            return []
        visible.append(position)
    return visible
