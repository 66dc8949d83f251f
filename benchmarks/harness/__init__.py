"""Workloads, the profilers that are compared, and the code that times them."""
