"""Decide whether a build has compiled code, or only the Python that reads recordings."""

from collections.abc import Mapping

SWITCH = "PYNVMLX_PURE"


def is_pure(environment: Mapping[str, str], platform: str) -> bool:
    """True if nothing is to be compiled. The core runs only on Linux."""
    value = environment.get(SWITCH, "")
    if value not in ("", "0", "1"):
        raise SystemExit(
            f"pynvmlx: {SWITCH} is {value!r}. Set it to 1 for an install with no compiled code, "
            "or unset it."
        )
    return value == "1" or platform != "linux"
