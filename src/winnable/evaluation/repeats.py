"""Results from several random splits of the same rows, combined.

The repeats share their rows, so their errors are dependent in an unknown way. But the deviation of a mean is
never more than the mean of the deviations, so the mean is given that error: repeats buy stability, and no
claim of precision.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from winnable.evaluation.bands import Band
from winnable.evaluation.calibration import Calibration
from winnable.evaluation.curve import Curve, add_lines
from winnable.evaluation.effects import GroupEffects
from winnable.evaluation.estimate import Estimate


def combine_p_values(p_values: Sequence[float]) -> float:
    """Twice the median, which is valid under any dependence. For tests that have no estimate to average."""
    return float(p_values[0]) if len(p_values) == 1 else min(1.0, 2 * float(np.median(p_values)))


def combine_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Repeats that have no interval are left out, unless that is all of them."""
    known = [estimate for estimate in estimates if estimate.dof > 0]
    if not known:
        return estimates[0]
    return Estimate(
        value=float(np.mean([estimate.value for estimate in known])),
        standard_error=float(np.mean([estimate.standard_error for estimate in known])),
        dof=float(np.median([estimate.dof for estimate in known])),
        floor=float(np.mean([np.sqrt(estimate.variance) for estimate in known]) ** 2),
        lean=float(np.mean([estimate.lean for estimate in known])),
        level=known[0].level,
        limit=known[0].limit,
    )


def combine_curves(curves: Sequence[Curve]) -> Curve:
    curves = [curve for curve in curves if curve.auuc.dof > 0] or curves[:1]
    shares = [1 / len(curves)] * len(curves)
    in_overlap = [curve.overlap_auuc for curve in curves if curve.overlap_auuc is not None]
    fraction, gain = add_lines([curve.fraction for curve in curves], [curve.gain for curve in curves], shares)
    return replace(
        curves[0],
        fraction=fraction,
        gain=gain,
        auuc=combine_estimates([curve.auuc for curve in curves]),
        band=Band(
            np.mean([curve.band.covariance for curve in curves], axis=0),
            np.mean([curve.band.floor for curve in curves], axis=0),
            np.mean([curve.band.lean for curve in curves], axis=0),
            float(np.median([curve.band.dof for curve in curves])),
            curves[0].band.limit,
        ),
        one_arm_until=min(curve.one_arm_until for curve in curves),
        overlap_auuc=combine_estimates(in_overlap) if in_overlap else None,
    )


def combine_deciles(repeats: Sequence[GroupEffects]) -> GroupEffects:
    """Each bin is averaged over the repeats that have it."""
    details = pd.concat([repeat.details for repeat in repeats], ignore_index=True)
    effects = [effect for repeat in repeats for effect in repeat.effects]
    by_bin = details.groupby("bin")
    means = by_bin.mean().round({"control_rows": 0, "treated_rows": 0})
    means["share"] /= means["share"].sum()
    return replace(
        repeats[0],
        details=means.astype({"control_rows": int, "treated_rows": int}).reset_index(),
        effects=tuple(combine_estimates([effects[row] for row in rows.index]) for _, rows in by_bin),
        p_value=combine_p_values([repeat.p_value for repeat in repeats]),
    )


def combine_calibrations(repeats: Sequence[Calibration]) -> Calibration:
    bins = combine_deciles([repeat.bins for repeat in repeats])
    return Calibration(bins, combine_estimates([repeat.slope for repeat in repeats]))
