"""The uplift random forest: honest trees, out-of-bag calibration and intervals."""
