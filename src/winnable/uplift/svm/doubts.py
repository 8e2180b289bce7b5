"""Warnings about planes that are not what was asked for."""

from winnable.arrays import Label
from winnable.errors import warn
from winnable.uplift.svm.planes import Planes

_WORRYING_GAP = 1e-3
_WORRYING_MISS = 0.05


def warn_of_missed_share(planes: Planes, treatment: Label, share: float) -> None:
    """Tied scores explain a miss on their own. The hinge's sudden collapse, as C2 grows, does not."""
    if planes.penalty.power == 1 and not planes.solution.collapsed and abs(planes.shares[1] - share) > _WORRYING_MISS:
        warn(
            f"The SVM for treatment {treatment!r} leaves {planes.shares[1]:.0%} of rows neutral, not the {share:.0%} "
            "asked for: under the hinge, no C2 that was tried comes nearer. loss='squared_hinge' moves smoothly."
        )


def warn_of_trouble(planes: Planes, treatment: Label) -> None:
    if planes.solution.collapsed:
        hinge = " The hinge does this on rare outcomes and on effects of one sign: use loss='squared_hinge'."
        warn(
            f"The SVM for treatment {treatment!r} collapsed: no direction does better than w = 0, so every row "
            f"gets the average effect.{hinge if planes.penalty.power == 1 else ''}"
        )
    elif planes.solution.gap > _WORRYING_GAP:
        warn(
            f"The SVM for treatment {treatment!r} did not converge: its objective may be {planes.solution.gap:.1%} "
            "above the least. Lower C1, or use standardize=True."
        )
