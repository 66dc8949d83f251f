"""`pynvmlx.nvml` under another name, and always initialised."""

import os
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pynvmlx import nvml
from pynvmlx._native import discovery


class NvmlAlias(ModuleType):
    """The first attribute lookup in a process initializes NVML.

    A forked child must initialize it again. Doing that at the fork would slow every data loader
    worker, and hang one that was forked while another thread was inside NVML.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name, nvml.__doc__)
        self.__spec__ = ModuleSpec(name, None)
        self.__all__ = [name for name in dir(nvml) if not name.startswith("_")]
        os.register_at_fork(after_in_child=self._forget)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(nvml, name):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        discovery.load_nvml()
        value = vars(self)[name] = getattr(nvml, name)
        return value

    def __dir__(self) -> list[str]:
        return list(self.__all__)

    def _forget(self) -> None:
        for name in self.__all__:
            vars(self).pop(name, None)
