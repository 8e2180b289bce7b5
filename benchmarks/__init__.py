"""Speed, memory and accuracy beside other libraries. Run one with `python -m benchmarks.NAME`."""
