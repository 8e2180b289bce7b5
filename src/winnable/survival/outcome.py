"""An outcome for each row that is corrected for censoring."""

from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers
from winnable.data.columns import refuse_blanks, to_labels
from winnable.data.frames import as_series, check_aligned
from winnable.errors import warn
from winnable.survival.follow_up import FollowUp

_FEW_AT_HORIZON = 5


def survival_outcome(
    time: Any,
    event: Any,
    *,
    treatment: Any,
    horizon: Any,
    measure: str = "survival",
    sample_weight: Any = None,
    event_label: Any = None,
    strata: Any = None,
    folds: Any = None,
) -> Floats:
    """Pseudo-values of survival past `horizon`, or of time survived up to it, for any estimator or curve.

    Each arm's mean is its Kaplan-Meier estimate, and the mean's plain standard error is Greenwood's. Where
    nobody is censored before the horizon, each value is the row's own outcome. Otherwise single values can lie
    outside the outcome's range: only their means are chances or times, so never round or clip them.

    Parameters
    ----------
    time, event : one value a row
        The time to the event or the last contact, and 1 for the event or 0 for a censored row.
    treatment : one value a row
        The arm. Censoring may differ between arms, but within one it must not depend on a row's prospects.
    horizon : number or duration
        In the units of `time`. Every arm must have a row that was followed this long.
    measure : {"survival", "rmst"}
        The chance of being free of the event at the horizon, or restricted mean survival time.
    sample_weight : one value a row, optional
        Pass the same weights to whatever uses the result. Rows of weight 0 get 0.
    event_label : label, optional
        The value that means the event, where that is not 1, True or "yes".
    strata : one value a row, optional
        Groups, such as sites, that were censored differently. Each is corrected on its own.
    folds : one value a row, optional
        Each fold is corrected on its own, so that its values owe nothing to another fold's outcomes. Where a
        fold's follow-up ends before the horizon, its survival is carried forward.
    """
    check_aligned(time=time, strata=strata, folds=folds)
    follow_up = FollowUp.check(time, event, treatment, sample_weight, event_label)
    by_stratum, by_fold = _group_codes(strata, "stratum"), _group_codes(folds, "fold")
    horizon = follow_up.check_horizon(horizon, measure, *by_stratum)
    _warn_of_thin_follow_up(follow_up, horizon)
    outcome = np.zeros(len(follow_up.time))
    for rows in follow_up.groups(*by_stratum, *by_fold):
        time_seen, event_seen = follow_up.time[rows], follow_up.event[rows]
        if (~event_seen & (time_seen < horizon)).any():
            outcome[rows] = follow_up.kaplan_meier(rows).pseudo_values(horizon, measure)
        elif measure == "survival":
            # Exactly 0 and 1, which rounding would spoil, so that the outcome is seen to be binary.
            outcome[rows] = ~event_seen | (time_seen > horizon)
        else:
            outcome[rows] = np.minimum(time_seen, horizon)
    return outcome


def _group_codes(values: Any, role: str) -> list[Integers]:
    if values is None:
        return []
    column: pd.Series = as_series(values, role)
    codes, _ = to_labels(column)
    refuse_blanks(int(np.sum(codes < 0)), column, role)
    return [codes]


def _warn_of_thin_follow_up(follow_up: FollowUp, horizon: float) -> None:
    for label, rows in zip(follow_up.labels, follow_up.groups(), strict=True):
        reached = follow_up.time[rows] >= horizon
        followed, lost = int(reached.sum()), int(np.sum(~reached & ~follow_up.event[rows]))
        if followed < _FEW_AT_HORIZON and lost > followed:
            warn(
                f"Only {followed} in arm {label!r} were followed to the horizon, and {lost:,} were censored before "
                "it, so its survival there is less certain than intervals show. Use an earlier [[horizon|--horizon]]."
            )
