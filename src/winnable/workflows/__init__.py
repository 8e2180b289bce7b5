"""Whole jobs, from a table to results."""
