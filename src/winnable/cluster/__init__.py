"""Fitting, predicting and evaluating on Dask. Rows stay on the workers, and their sums are added up."""
