"""The tables of a trace, and tools for their arrays and intervals. It is NumPy alone."""
