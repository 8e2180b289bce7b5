"""Uplift from ordinary classifiers and regressors: one method a file, over one adapter."""
