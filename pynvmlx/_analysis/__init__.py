"""Analysis of a trace's tables. It needs only NumPy."""
