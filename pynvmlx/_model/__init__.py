"""The tables of a trace, and tools for their arrays and intervals. They need only NumPy."""
