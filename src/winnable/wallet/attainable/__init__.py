"""Attainable spend."""
