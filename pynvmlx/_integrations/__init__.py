"""What `pynvmlx.cupy` and `pynvmlx.chainer` need."""
