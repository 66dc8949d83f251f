"""Let a user who installed from a clone go on working in it.

There the source folder, which holds no compiled code, comes before the installed package.
"""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from types import ModuleType


def is_built(package_folder: str) -> bool:
    module = os.path.join(package_folder, "_native", "discovery")
    return os.path.exists(module + EXTENSION_SUFFIXES[0])


def is_pure(package_folder: str) -> bool:
    """Whether it was installed to do without compiled code: it has neither that nor its source."""
    try:
        names = os.listdir(os.path.join(package_folder, "_native"))
    except OSError:
        return False
    return not any(name.endswith((".pyx", ".so")) for name in names)


def _is_installed(package_folder: str) -> bool:
    return is_built(package_folder) or is_pure(package_folder)


def hand_over_if_unbuilt(package: ModuleType) -> None:
    """Put the first installed copy on sys.path in the place of `package`, if that is not one."""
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
