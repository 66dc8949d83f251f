"""`pynvmlx demo`, its two programs, and a recording of one."""
