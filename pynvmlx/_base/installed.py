"""Make `import pynvmlx` work in a clone after `pip install .`.

In a clone, the uncompiled source folder comes before the installed package on sys.path.
"""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from types import ModuleType


def is_built(package_folder: str) -> bool:
    module = os.path.join(package_folder, "_native", "discovery")
    return os.path.exists(module + EXTENSION_SUFFIXES[0])


def is_pure(package_folder: str) -> bool:
    """Return True for a pure Python install, which has neither compiled code nor its source."""
    try:
        names = os.listdir(os.path.join(package_folder, "_native"))
    except OSError:
        return False
    return not any(name.endswith((".pyx", ".so")) for name in names)


def _is_installed(package_folder: str) -> bool:
    return is_built(package_folder) or is_pure(package_folder)


def hand_over_if_unbuilt(package: ModuleType) -> None:
    """If `package` is not built, replace it by the first installed copy on sys.path."""
    if _is_installed(package.__path__[0]):
        return
    for entry in sys.path:
        spec = PathFinder.find_spec(package.__name__, [entry])
        if spec and spec.loader and spec.origin and _is_installed(os.path.dirname(spec.origin)):
            break
    else:
        return
    from importlib.util import module_from_spec

    for name in [name for name in sys.modules if name.startswith(package.__name__ + ".")]:
        del sys.modules[name]
    sys.modules[package.__name__] = installed = module_from_spec(spec)
    spec.loader.exec_module(installed)
