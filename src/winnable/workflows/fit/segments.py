"""Who responds, in terms that people can read: the features that drive uplift, segments and simple rules.

Each is picked on some rows and measured on others."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from winnable.arrays import Booleans, Floats, Integers, Label, sampled_rows
from winnable.data.schema import Features
from winnable.decisions.prices import Prices
from winnable.evaluation.effects import GroupEffects, group_effects_of
from winnable.evaluation.multiplicity import SIGNIFICANCE, holm
from winnable.evaluation.secondary.subgroups import MOST_GROUPS, feature_groups
from winnable.explain.customer_types import TypeShares, type_shares_of
from winnable.explain.dependence import UpliftAlong, uplift_along_of
from winnable.explain.policy import PolicyTree, policy_tree_of
from winnable.explain.profiles import Profile, profiles_of
from winnable.threads import stop_if_abandoned
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.fit.holdout import HeldOut, benefit_contrast, benefit_sign

_SAMPLE_ROWS = 1_000
_MOST_SHUFFLED = 100
_TOP_FEATURES = 4
_MOST_ROWS = 300_000
_MOST_CURVES = 2


@dataclass(frozen=True, eq=False)
class Driver:
    """Benefits in a feature's groups. `p_value` tests that they differ, allowing for the other features shown."""

    feature: str
    groups: GroupEffects
    p_value: float

    @property
    def is_shown(self) -> bool:
        return self.p_value < SIGNIFICANCE


def importance(model: UpliftEstimator, features: Features, seed: int) -> pd.DataFrame:
    """Each feature's share of the squared change in predicted uplift when it is shuffled: a column a treatment."""
    rng = np.random.default_rng(seed)
    sample = features.take(rng.choice(features.n_rows, min(features.n_rows, _SAMPLE_ROWS), replace=False))
    uplift, shuffle = model.predict_features(sample), rng.permutation(sample.n_rows)
    change = np.zeros((len(sample.columns), uplift.shape[1]))
    for index in _worth_shuffling(sample, uplift):
        stop_if_abandoned()
        columns = (*sample.columns[:index], sample.columns[index][shuffle], *sample.columns[index + 1 :])
        change[index] = np.mean((model.predict_features(replace(sample, columns=columns)) - uplift) ** 2, axis=0)
    totals = change.sum(axis=0)
    shares = np.divide(change, totals, out=np.zeros_like(change), where=totals > 0)
    return pd.DataFrame(shares, index=features.schema.names, columns=pd.Index(model.arms_.treatments, dtype=object))


def find_drivers(held_out: HeldOut, codes: list[int], seed: int) -> dict[int, list[Driver]]:
    """For each arm code. Features are picked by a model of the early folds, and measured on the later ones."""
    if held_out.early_model is None or not codes:
        return {}
    features = held_out.experiment.features
    shares = importance(held_out.early_model, features, seed).to_numpy()
    drivers = {}
    for code in codes:
        top = [index for index in np.argsort(-shares[:, code - 1])[:_TOP_FEATURES] if shares[index, code - 1] > 0]
        grouped = [feature_groups(features.schema.features[index], features.columns[index]) for index in top]
        contrast, effects = benefit_contrast(held_out.experiment, code, held_out.outcomes), []
        for group, labels in grouped:
            group[held_out.fold < held_out.early_fold] = -1
            effects.append(group_effects_of(contrast, group, labels))
        parts = zip(top, effects, holm([groups.p_value for groups in effects]), strict=True)
        drivers[code] = [Driver(features.schema.names[index], groups, p) for index, groups, p in parts]
    return drivers


def _worth_shuffling(sample: Features, uplift: Floats) -> Integers:
    """Each shuffle scores every column again, so of very many, only those whose groups' scores differ most."""
    if len(sample.columns) <= _MOST_SHUFFLED:
        return np.arange(len(sample.columns))
    centred, explained = pd.DataFrame(uplift - uplift.mean(axis=0)), []
    for feature, values in zip(sample.schema.features, sample.columns, strict=True):
        means = centred.groupby(feature_groups(feature, values)[0]).transform("mean")
        explained.append(np.sum(means.to_numpy() ** 2))
    return np.argsort(explained)[-_MOST_SHUFFLED:]


@dataclass(frozen=True, eq=False)
class SegmentProfile:
    """One treatment, signed so that more is better. A group is None unless held-out rows bore the model out."""

    persuaded: Profile | None
    put_off: Profile | None
    along: list[UpliftAlong]


@dataclass(frozen=True, eq=False)
class SegmentProfiles:
    """Bounds on the types hold however poor the model is. The rest is only for treatments whose scores beat random."""

    types: dict[Label, TypeShares] = field(default_factory=dict)
    by_treatment: dict[Label, SegmentProfile] = field(default_factory=dict)
    policy: PolicyTree | None = None


def profile_segments(
    split: HeldOut, saved: UpliftEstimator, drivers: dict[int, list[Driver]], prices: Prices | None
) -> SegmentProfiles:
    """`drivers` has an entry for the code of each treatment whose scores beat random."""
    if split.early_model is None or not drivers:
        return SegmentProfiles(_type_shares(split))
    rows = _sample(split.fold >= split.early_fold)
    later, outcomes = split.experiment.take(rows), split.outcomes[rows]
    uplift, segments = split.early_model.predict_features(later.features), {}
    for code, found in drivers.items():
        benefit, contrast = benefit_sign(later) * uplift[:, code - 1], benefit_contrast(later, code, outcomes)
        if shown := [later.features.schema.names.index(driver.feature) for driver in found if driver.is_shown]:
            # A model leans on noise too, so only features that were shown to change the effect may describe a group.
            groups = profiles_of(later.features.select(shown), benefit, contrast=contrast)
            smooth = [index for index in shown if _is_smooth(later.features, index)][:_MOST_CURVES]
            along = [_along(saved, split, index, code) for index in smooth]
            segments[later.arms.labels[code]] = SegmentProfile(
                _if_shown(groups.persuaded), _if_shown(groups.put_off), along
            )
    for position in set(range(uplift.shape[1])) - {code - 1 for code in drivers}:
        # No rule may rest on scores that were not shown to differ.
        uplift[:, position] = uplift[:, position].mean()
    policy = policy_tree_of(later, uplift, outcomes, None if prices is None else prices.take(rows))
    return SegmentProfiles(_type_shares(split), segments, policy)


def _sample(among: Booleans) -> Integers:
    rows = np.flatnonzero(among)
    return rows[sampled_rows(len(rows), _MOST_ROWS)]


def _type_shares(split: HeldOut) -> dict[Label, TypeShares]:
    if not split.experiment.outcome.is_rate:
        return {}
    rows = _sample(split.fold >= 0)
    tested, uplift, outcomes = split.experiment.take(rows), split.uplift[rows], split.outcomes[rows]
    if np.bincount(tested.arm, minlength=tested.n_arms).min() < 2:
        return {}
    codes = enumerate(tested.arms.treatments, start=1)
    return {label: type_shares_of(tested, code, uplift[:, code - 1], outcomes) for code, label in codes}


def _if_shown(group: Profile | None) -> Profile | None:
    if group is None or group.observed is None:
        return None
    return group if (group.observed.lower > 0 if group.predicted > 0 else group.observed.upper < 0) else None


def _is_smooth(features: Features, index: int) -> bool:
    """Whether a feature has more values than its groups can show."""
    return features.schema.features[index].kind != "category" and len(np.unique(features.columns[index])) > MOST_GROUPS


def _along(model: UpliftEstimator, split: HeldOut, index: int, code: int) -> UpliftAlong:
    features = split.experiment.features.take(sampled_rows(split.experiment.n_rows, _MOST_ROWS))
    along, own = uplift_along_of(model, features, index), slice(code - 1, code)
    sign = benefit_sign(split.experiment)
    spread = np.sort(sign * along.spread[:, :, own], axis=0)
    return replace(along, treatments=along.treatments[own], uplift=sign * along.uplift[:, own], spread=spread)
