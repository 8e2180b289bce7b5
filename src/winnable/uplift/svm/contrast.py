"""What a fitted SVM keeps for each treatment."""

from dataclasses import dataclass

import numpy as np

from winnable.arrays import Floats
from winnable.storage.registry import require, storable
from winnable.uplift.svm.basis import SVMBasis
from winnable.uplift.svm.planes import Planes


@storable("SVMContrast")
@dataclass(frozen=True, eq=False)
class SVMContrast:
    """One treatment against the control. The score is basis @ coef, and uplift is intercept + slope * score."""

    coef: Floats
    thresholds: Floats
    intercept: float
    slope: float
    c2: float
    shares: Floats
    collapsed: bool

    def __post_init__(self) -> None:
        require((self.coef.ndim, self.thresholds.shape, self.shares.shape) == (1, (2,), (3,)), "a plane is malformed")
        numbers = np.concatenate([self.coef, self.thresholds, [self.intercept, self.slope]])
        require(np.isfinite(numbers).all(), "a plane is not finite")

    @classmethod
    def of(cls, basis: SVMBasis, planes: Planes, intercept: float, slope: float) -> "SVMContrast":
        """From planes and a line that were fitted on the basis's scaled columns."""
        coef, shift = basis.in_own_units(planes.solution.w)
        return cls(
            coef=coef,
            thresholds=np.add(planes.thresholds, shift),
            intercept=intercept - slope * shift,
            slope=slope,
            c2=planes.penalty.c2,
            shares=planes.shares,
            collapsed=planes.solution.collapsed,
        )
