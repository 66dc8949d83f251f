"""`pynvmlx record`: run a command so that the CUDA driver loads the core into it."""
