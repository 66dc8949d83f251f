"""The implementation of the modules for CuPy, trainers and IPython."""
