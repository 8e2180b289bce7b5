"""Columns that all but restate the outcome.

Every fit runs this, so columns are screened on a thousand rows, and only suspects are looked at closely.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaln

from winnable.arrays import Array, Booleans, Floats, Integers
from winnable.data.experiment import Experiment
from winnable.data.follow_up import CENSORED, EVENT
from winnable.evaluation.design.permutation import ShuffleTest

# The share of variance that a restatement explains: of an amount, and of a yes or no.
AMOUNT_SHARE = 0.95
EVENT_SHARE = 0.8
_SCREEN_SHARE = 0.5
_SCREEN_ROWS = 1_000
_CONFIRM_ROWS = 50_000
_LEVEL = 1e-4
# Rarer categories are pooled, or an id would explain everything.
_COMMON_CATEGORIES = 32
_FEWEST_IN_CATEGORY = 5
# An amount that is this often the same, as spend is 0, also says whether something happened.
_USUAL_SHARE = 0.3
_NEIGHBOURS = 20


@dataclass(frozen=True, eq=False)
class _Fit:
    """How well a column gives a target: the share of variance, the parts used, and the column as numbers."""

    share: float
    n_parts: int
    numbers: Floats


def find_leaks(experiment: Experiment, vouch: Collection[str] = ()) -> list[str]:
    """The features and covariates, other than those in `vouch`, that all but restate the outcome."""
    found: set[str] = set()
    for features in filter(None, (experiment.features, experiment.covariates)):
        for outcome, must_rise in _outcomes(replace(experiment, features=features, covariates=None)):
            found |= _restating(outcome, {*vouch, *found}, must_rise)
    return [name for name in experiment.take(slice(1)).columns_before_treatment().schema.names if name in found]


def _outcomes(experiment: Experiment) -> Iterator[tuple[Experiment, bool]]:
    """Each thing that was measured, on the rows where it was, and whether a copy of it must rise with it."""

    def measured(values: Array, rows: Booleans) -> Experiment:
        outcome = replace(experiment.outcome, kind="binary" if values.dtype == bool else "numeric")
        return replace(experiment, y=values.astype(np.float64), outcome=outcome).keep(rows)

    if (censored := experiment.censored) is None:
        yield experiment.keep(~np.isnan(experiment.y)), False
        return
    has_ended, everyone = censored.status != CENSORED, np.ones(experiment.n_rows, dtype=bool)
    yield measured(censored.status == EVENT, everyone), False
    yield measured(has_ended, everyone), False
    yield measured(censored.loss() > 0, ~censored.is_lost), False
    yield measured(censored.time, has_ended), False
    # The date of entry gives the time to the study's end too, but it falls as that rises.
    yield measured(censored.time, ~has_ended), True


def _restating(experiment: Experiment, cleared: Collection[str], must_rise: bool) -> set[str]:
    features, found = experiment.features, set()
    needed = np.log(max(len(features.schema), 1) / _LEVEL)
    for target in _targets(experiment):
        screen = _screen_rows(target)
        screened = target[screen]
        for index, name in enumerate(features.schema.names):
            glance = features.values_at(index, screen)
            if name in cleared or name in found or _fit(glance, screened).share < _SCREEN_SHARE:
                continue
            if must_rise and not (glance.dtype.kind == "f" and np.nansum(glance * (screened - screened.mean())) > 0):
                continue
            if _restates(experiment, features.columns[index], target, needed):
                found.add(name)
    return found


def _targets(experiment: Experiment) -> Iterator[Array]:
    """What a column might restate: the amount (floats), or whether something happened (booleans)."""
    y, classes = experiment.y, experiment.y_class
    if classes is not None:
        yield classes != np.bincount(classes).argmax()
    if not len(y) or y.min() == y.max():
        return
    if experiment.outcome.is_rate:
        yield y > 0
        return
    distinct, counts = np.unique(y[_some(len(y), _SCREEN_ROWS)], return_counts=True)
    if counts.max() >= _USUAL_SHARE * counts.sum():
        yield y != distinct[counts.argmax()]
    yield y


def _some(n_rows: int, size: int) -> Integers:
    """Always the same rows, but not evenly spaced ones, which could fall in step with the order of a file."""
    return np.arange(n_rows) if n_rows <= size else np.random.default_rng(0).choice(n_rows, size, replace=False)


def _screen_rows(target: Array) -> Integers:
    if target.dtype != bool:
        return _some(len(target), _SCREEN_ROWS)
    sides = np.flatnonzero(target), np.flatnonzero(~target)
    return np.concatenate([rows[_some(len(rows), _SCREEN_ROWS // 2)] for rows in sides])


def _restates(experiment: Experiment, values: Array, target: Array, needed: float) -> bool:
    is_event = target.dtype == bool
    rarity = max(min(target.mean(), 1 - target.mean()), 1e-9) if is_event else 1.0
    rows = _some(len(target), max(_CONFIRM_ROWS, int(_SCREEN_ROWS / rarity)))
    fit = _fit(values[rows], target[rows])
    if fit.share < (EVENT_SHARE if is_event else AMOUNT_SHARE):
        return False
    n_units = len(rows) if experiment.unit is None else len(np.unique(experiment.unit[rows]))
    if is_event:
        log_ways = -betaln(n_units * rarity + 1, n_units * (1 - rarity) + 1) - np.log(n_units + 1)
        surprise = fit.share**2 * log_ways - (fit.n_parts - 1) * np.log(2)
    else:
        surprise = -(n_units - fit.n_parts - 1) / 2 * np.log1p(-min(fit.share, 0.999)) - fit.n_parts
    arm = experiment.arm[rows]
    if surprise <= needed or (not is_event and _arm_acts_within_groups(fit.numbers, target[rows], arm)):
        return False
    outcome = experiment.y if experiment.y_class is None else experiment.y_class
    return not _came_before_outcome(fit.numbers, outcome[rows].astype(np.float64), arm)


def _fit(values: Array, target: Array) -> _Fit:
    if values.dtype.kind != "f":
        return _fit_categories(values, target)
    return _fit_split(values, target) if target.dtype == bool else _fit_line(values, target)


def _fit_categories(codes: Integers, target: Array) -> _Fit:
    cell = np.minimum(codes, _COMMON_CATEGORIES) + 1
    cell[(np.bincount(cell)[cell] < _FEWEST_IN_CATEGORY) & (cell > 0)] = _COMMON_CATEGORIES + 1
    sizes = np.bincount(cell)
    fits = []
    for version in (target,) if target.dtype == bool else (_without_outliers(target), _ranks(target)):
        means = (np.bincount(cell, version) / np.maximum(sizes, 1))[cell]
        fits.append(_Fit(_squared_correlation(means, version), int(np.count_nonzero(sizes)), means))
    return max(fits, key=lambda fit: fit.share)


def _fit_split(values: Floats, event: Booleans) -> _Fit:
    """The best of one threshold, with blanks apart, and of being 0 or not."""
    order = np.argsort(values)
    ordered, n_known = values[order], len(values) - int(np.isnan(values).sum())
    if not n_known or event.all() or not event.any():
        return _Fit(0.0, 1, values)
    totals = np.cumsum(event[order[:n_known]] - event.mean())
    below = np.flatnonzero(ordered[1:n_known] > ordered[: n_known - 1]) + 1
    splits = totals[below - 1] ** 2 / below + (totals[-1] - totals[below - 1]) ** 2 / (n_known - below)
    explained = splits.max(initial=totals[-1] ** 2 / n_known) + totals[-1] ** 2 / max(len(values) - n_known, 1)
    by_threshold = _Fit(explained / (len(event) * event.var()), 2 + (n_known < len(values)), values)
    is_set = (np.abs(values) > 0).astype(np.float64)
    return max(by_threshold, _Fit(_squared_correlation(is_set, event), 2, is_set), key=lambda fit: fit.share)


def _fit_line(values: Floats, amount: Floats) -> _Fit:
    """The better of a straight line and a monotone one, on the rows that have a value, if most do."""
    known = ~np.isnan(values)
    if known.sum() < max(len(values) / 2, 10):
        return _Fit(0.0, 1, values)
    pair = values[known].astype(np.float64), amount[known]
    straight = _squared_correlation(*map(_without_outliers, pair))
    return _Fit(max(straight, _squared_correlation(*map(_ranks, pair))), 2, values)


def _ranks(values: Floats) -> Floats:
    _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[position])


def _without_outliers(values: Floats) -> Floats:
    """One huge customer would otherwise make any two amounts look alike."""
    ordered, trimmed = np.sort(values), min(max(2, len(values) // 200), (len(values) - 1) // 2)
    return np.asarray(np.clip(values, ordered[trimmed], ordered[-1 - trimmed]))


def _squared_correlation(first: Array, second: Array) -> float:
    if first.min() == first.max() or second.min() == second.max():
        return 0.0
    first, second = first - first.mean(), second - second.mean()
    return float((first @ second / np.linalg.norm(first) / np.linalg.norm(second)) ** 2)


def _arm_acts_within_groups(numbers: Floats, y: Floats, arm: Integers) -> bool:
    """Whether the column marks a few far-apart groups, and the arm moves outcomes within them but no row across."""
    groups, group, sizes = np.unique(numbers, return_inverse=True, return_counts=True)
    if len(groups) > _COMMON_CATEGORIES:
        return False
    residual, test = y - (np.bincount(group, y) / sizes)[group], ShuffleTest(arm)
    is_exact = residual.var() <= 1e-12 * y.var()
    return not is_exact and test.p_value(residual) < _LEVEL and test.p_value(numbers) > 10 * _LEVEL


def _came_before_outcome(numbers: Floats, y: Floats, arm: Integers) -> bool:
    """Whether the arm still tells something about the column among rows with the same outcome.

    A column computed from the outcome, with or without noise, cannot know the arm as well. An honest
    predictor does: a treated row reaches the same outcome from a lower starting point.
    """
    known = ~np.isnan(numbers)
    numbers, y, arm = numbers[known].astype(np.float64), y[known], arm[known]
    if len(y) < _NEIGHBOURS or y.min() == y.max():
        return False
    centred = y - y.mean()
    residual = numbers - numbers.mean() - centred * (centred @ numbers / (centred @ centred))
    test, ranks = ShuffleTest(arm), _ranks_among_neighbours(residual, y)
    # An effect that changes sign along the column shows only if the ranks are turned over on one side.
    turned = np.where(y > np.median(y), ranks, 1 - ranks)
    if min(test.p_value(ranks), test.p_value(turned)) > 10 * _LEVEL:
        return False
    # Profit, as spend less the cost of the arm, knows the arm too. But it is exact, and the arm moves it.
    by_arm = [_squared_correlation(numbers[arm == code], y[arm == code]) for code in np.unique(arm)]
    return min(by_arm) < 1 - 1e-6 or test.p_value(numbers) > _LEVEL


def _ranks_among_neighbours(values: Floats, y: Floats) -> Floats:
    """Each row's rank in a small block of rows with nearly its outcome. Chance breaks every tie."""
    rng = np.random.default_rng(0)
    _, level, counts = np.unique(y, return_inverse=True, return_counts=True)
    # An outcome that many rows share is one block, and the rows between such outcomes are cut into blocks.
    tied = counts >= _NEIGHBOURS
    stretch = (np.cumsum(counts) - counts) // _NEIGHBOURS
    block = np.cumsum(tied | np.roll(tied, 1) | (np.diff(stretch, prepend=0) > 0))[level]
    order = np.lexsort((rng.random(len(y)), values, block))
    sizes = np.bincount(block)
    place = np.empty(len(y))
    place[order] = np.arange(len(y))
    return np.asarray((place - (np.cumsum(sizes) - sizes)[block] + rng.random(len(y))) / sizes[block])
