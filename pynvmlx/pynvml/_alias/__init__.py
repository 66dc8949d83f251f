"""A folder for sys.path, in which `import pynvml` finds ours."""
