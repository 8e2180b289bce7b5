"""The tree engine: Numba kernels that see only arrays."""
