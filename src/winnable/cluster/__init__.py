"""The Dask implementation of `winnable.backend`. It moves rows and runs tasks, and has no statistics of its own."""
