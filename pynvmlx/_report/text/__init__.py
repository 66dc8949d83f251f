"""Reports and diffs for a terminal or a log."""
