"""The files that pynvmlx reads and writes, in Python and NumPy alone."""
