"""The call tree, and its tables by function, line and file."""
