"""The header's constants, without their NVML_ prefix."""

from pynvmlx._native.constants import nvml_constants as _nvml_constants

globals().update(_nvml_constants(short_names=True))
