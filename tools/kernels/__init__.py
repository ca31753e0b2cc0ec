"""Sources of the unrolled kernels in device/uqff."""
