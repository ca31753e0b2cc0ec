"""The one source of the compiled kernels in device/uqff, its compiler, and the processors that it is compiled for."""
