"""Cross-fitted models of the outcome, the propensity, missingness and censoring, and the doubly robust scores."""
