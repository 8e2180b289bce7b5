"""Fits from sums over partitions."""
