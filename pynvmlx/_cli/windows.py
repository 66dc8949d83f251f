"""Wildcard expansion, which Windows leaves to the program."""

import glob
from collections.abc import Iterable


def expanded(paths: Iterable[str]) -> list[str]:
    """Replace each pattern such as `rank*.json` by the files that it matches, if any."""
    return [
        match
        for path in paths
        # On Windows a bracket is an ordinary character in a name, and * and ? cannot occur in one.
        for match in sorted(glob.glob(path.replace("[", "[[]"))) or [path]
    ]
