"""The benchmarks, one module for each topic. run.py lists them by name."""
