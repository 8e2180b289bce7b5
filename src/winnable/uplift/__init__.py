"""Uplift estimators, one a file, over one base."""
