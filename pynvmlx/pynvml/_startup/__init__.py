"""A folder for PYTHONPATH, through which subprocesses of the same Python get our pynvml."""
