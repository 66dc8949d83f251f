"""The constants of nvml.h, under their names in C."""

from pynvmlx._native.constants import nvml_constants as _nvml_constants

globals().update(_nvml_constants(short_names=False))
