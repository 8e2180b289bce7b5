"""The jobs of `winnable fit` and `winnable evaluate`, a file a stage. Start at `job.py`."""
