"""The workload of `pynvmlx demo`, and a recording of it."""
