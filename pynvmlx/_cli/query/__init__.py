"""The parts of `pynvmlx query`, which stands in for `nvidia-smi --query-gpu`."""
