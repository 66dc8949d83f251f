"""Generate large input files, so that the benchmarks of reading need no GPU."""
