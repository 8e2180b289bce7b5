"""Curves, inference, calibration and data checks."""
