"""What a method tells the engine about the trees that it wants."""

from typing import NamedTuple

KL, EUCLIDEAN, CHI2, DDP, SIGNIFICANCE, VARIANCE, SQUARED_ERROR = range(7)

UPLIFT_CRITERIA = {
    "kl": KL,
    "euclidean": EUCLIDEAN,
    "chi2": CHI2,
    "ddp": DDP,
    "significance": SIGNIFICANCE,
    "variance": VARIANCE,
}
DIVERGENCES = ("kl", "euclidean", "chi2")
UNLIMITED_DEPTH = 1_000


class Rules(NamedTuple):
    criterion: int
    n_arms: int = 1
    n_classes: int = 1  # above 1 only for an outcome of several classes
    max_depth: int = UNLIMITED_DEPTH
    min_rows_leaf: int = 1
    min_rows_arm: int = 1
    min_child_share: float = 0.0  # of the parent's rows
    max_features: int = 0  # drawn anew at each node; 0 means all
    smoothing: float = 0.0  # rows added to each class for a divergence; weight added to each leaf for squared error
    gain_ratio: bool = False  # for a divergence: choose by gain over the normalizer
    multiway: bool = False  # a branch for each category
    needs_control: bool = True  # False for a classical tree, whose control group is empty
    exhaustive: bool = True  # False tries thresholds on a coarse grid, and then all those around the best
    wary_of_categories: bool = True  # allow for how well many categories can fit noise

    def typed(self) -> "Rules":
        """With exactly the declared types, since any other would make Numba compile everything again."""
        return Rules(*(kind(value) for kind, value in zip(Rules.__annotations__.values(), self, strict=True)))
