"""Read folders out of the compiler flags that users set."""

import os
import shlex
from collections.abc import Mapping


def folders_in(environment: Mapping[str, str], variable: str, *options: str) -> list[str]:
    """The absolute folders that follow any of `options`, as in `-Ifolder` or `-I folder`."""
    words = iter(shlex.split(environment.get(variable, "")))
    folders = []
    for word in words:
        option = next((option for option in options if word.startswith(option)), None)
        folder = option and (word[len(option) :] or next(words, ""))
        if folder:
            folders.append(os.path.abspath(folder))
    return folders
