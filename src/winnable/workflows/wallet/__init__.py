"""The job of `winnable wallet`."""
