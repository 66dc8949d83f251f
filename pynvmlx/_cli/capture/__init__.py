"""`pynvmlx capture`: ask a running job to trace itself for a while."""
