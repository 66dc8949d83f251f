"""The implementation of `pynvmlx.cupy` and `pynvmlx.chainer`."""
