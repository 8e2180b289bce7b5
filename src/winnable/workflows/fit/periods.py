"""Does it still hold? The latest period set against the earlier ones (out-of-time validation)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from winnable.arrays import Booleans, Integers, Label
from winnable.data.folds import kept_together
from winnable.errors import InputError, warn
from winnable.evaluation.effects import group_effects_of
from winnable.evaluation.estimate import Estimate, no_estimate, weighted_sum
from winnable.evaluation.multiplicity import SIGNIFICANCE, holm
from winnable.evaluation.uplift_curves import curve_of
from winnable.workflows.fit.holdout import FEWEST_TO_HOLD_OUT, benefit_sign
from winnable.workflows.fit.repeats import Scored
from winnable.workflows.fit.study import Study

# The latest period stands in for the last of five folds.
_EARLIER_FOLDS = 4


@dataclass(frozen=True, eq=False)
class Periods:
    """`fold` runs in the order of time, from -1 for rows that are only learned from. The last is the latest period."""

    fold: Integers
    since: str

    @property
    def is_latest(self) -> Booleans:
        return np.asarray(self.fold == self.fold.max())


@dataclass(frozen=True)
class Change:
    """One figure in the two periods. `p_value` allows for all the figures that were compared."""

    earlier: Estimate
    latest: Estimate
    p_value: float

    @property
    def is_shown(self) -> bool:
        return self.p_value < SIGNIFICANCE


@dataclass(frozen=True)
class Stability:
    """By treatment: whether its effect has changed, and whether its ranking's area above random has fallen."""

    since: str
    rows: int
    effects: dict[Label, Change]
    rankings: dict[Label, Change]
    profit: Estimate | None  # the plan's, per head, in the latest period

    @property
    def has_changed(self) -> bool:
        return any(change.is_shown for change in (*self.effects.values(), *self.rankings.values()))


def split_periods(study: Study, seed: int) -> Periods | None:
    """The latest period is the whole dates that come nearest to a fifth of the rows. None without a date column."""
    if (name := study.roles.date) is None:
        return None
    experiment, dates = study.experiment, study.scores[name]
    whole = kept_together(experiment)
    group = np.arange(len(dates)) if whole is None else np.unique(whole, return_inverse=True)[1]
    starts, sizes = np.full(group.max() + 1, np.inf), np.bincount(group)
    np.minimum.at(starts, group, dates)
    order = np.lexsort([np.random.default_rng(seed).random(len(starts)), starts])
    before, cuts = np.cumsum(sizes[order]) - sizes[order], np.flatnonzero(np.diff(starts[order])) + 1
    if not len(cuts):
        subject = "row has" if whole is None else "randomized group starts on"
        raise InputError(f"Every {subject} the same {name!r}, so no period is the latest. Leave out [[date=|--date]].")
    cut = cuts[np.abs(before[cuts] / len(dates) - _EARLIER_FOLDS / (_EARLIER_FOLDS + 1)).argmin()]
    fold = np.empty(len(starts), dtype=np.int16)
    fold[order] = np.minimum(before * _EARLIER_FOLDS // before[cut], _EARLIER_FOLDS)
    start = starts[order[cut]]
    since = str(np.datetime64(int(start // 1), "D")) if study.has_calendar_dates else f"{start:.10g}"
    periods = Periods((np.unique(fold, return_inverse=True)[1] - 1).astype(np.int16)[group], since)
    for rows, when in ((periods.is_latest, "from"), (~periods.is_latest, "before")):
        for code, label in enumerate(experiment.arms.labels):
            if len(np.unique(group[rows & (experiment.arm == code)])) < FEWEST_TO_HOLD_OUT:
                raise InputError(
                    f"Arm {label!r} has fewer than {FEWEST_TO_HOLD_OUT} {'rows' if whole is None else 'groups'} with "
                    f"{name!r} {when} {since}, too few to compare the periods. Leave out [[date=|--date]]."
                )
    return periods


def compare_periods(
    study: Study, periods: Periods, scored: Sequence[Scored], profit: Estimate | None = None
) -> Stability:
    """`scored` has each treatment's benefits, with scores from models that saw none of their rows."""
    sign, effects, areas = benefit_sign(study.experiment), {}, {}
    for one in scored:
        found = group_effects_of(one.contrast, periods.is_latest.astype(np.int8), ["earlier", "latest"])
        before, after = (effect.scaled(sign) for effect in found.effects)
        effects[one.contrast.treatment] = Change(before, after, found.p_value)
        earlier, latest = (_area(one, rows) for rows in (~periods.is_latest, periods.is_latest))
        fall = weighted_sum([earlier, latest.scaled(-1)], [1, 1])
        areas[one.contrast.treatment] = Change(earlier, latest, fall.p_above_zero)
    p_values = iter(holm([change.p_value for change in (*effects.values(), *areas.values())]))

    def adjusted(changes: Mapping[Label, Change]) -> dict[Label, Change]:
        return {label: Change(change.earlier, change.latest, next(p_values)) for label, change in changes.items()}

    rows = round(np.count_nonzero(periods.is_latest) / study.share)
    stability = Stability(periods.since, rows, adjusted(effects), adjusted(areas), profit)
    if stability.has_changed:
        warn(f"Results from {periods.since} on differ from those before. Figures for all periods may no longer hold.")
    return stability


def _area(scored: Scored, rows: Booleans) -> Estimate:
    try:
        return curve_of(
            scored.contrast, scored.score, fold=np.where(rows, 0 if scored.fold is None else scored.fold, -1)
        ).auuc
    except InputError:
        return no_estimate("no rows could be held out", 0.95)
