"""What can be worked out from a trace's tables, in NumPy alone."""
