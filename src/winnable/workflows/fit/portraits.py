"""Who responds, in terms that people can read. Groups and rules are picked on some rows and measured on others."""

from dataclasses import dataclass, field, replace

import numpy as np

from winnable.arrays import Booleans, Integers, Label
from winnable.data.schema import Features
from winnable.decisions.prices import Prices
from winnable.evaluation.secondary.subgroups import MOST_GROUPS
from winnable.explain.customer_types import TypeShares, type_shares_of
from winnable.explain.dependence import UpliftAlong, uplift_along_of
from winnable.explain.policy import PolicyTree, policy_tree_of
from winnable.explain.profiles import Profile, profiles_of
from winnable.row_samples import sampled_rows
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.fit.drivers import Driver
from winnable.workflows.fit.holdout import HeldOut, benefit_contrast, benefit_sign

_MOST_ROWS = 300_000
_MOST_CURVES = 2


@dataclass(frozen=True, eq=False)
class Portrait:
    """One treatment, signed so that more is better. A group is None unless held-out rows bore the model out."""

    persuaded: Profile | None
    put_off: Profile | None
    along: list[UpliftAlong]


@dataclass(frozen=True, eq=False)
class Portraits:
    """Bounds on the types hold however poor the model is. The rest is only for treatments whose scores beat random."""

    types: dict[Label, TypeShares] = field(default_factory=dict)
    by_treatment: dict[Label, Portrait] = field(default_factory=dict)
    policy: PolicyTree | None = None


def draw_portraits(
    split: HeldOut, saved: UpliftEstimator, drivers: dict[int, list[Driver]], prices: Prices | None
) -> Portraits:
    """`drivers` has an entry for the code of each treatment whose scores beat random."""
    if split.early_model is None or not drivers:
        return Portraits(_type_shares(split))
    rows = _sample(split.fold >= split.early_fold)
    later, outcomes = split.experiment.take(rows), split.outcomes[rows]
    uplift, portraits = split.early_model.predict_features(later.features), {}
    for code, found in drivers.items():
        benefit, contrast = benefit_sign(later) * uplift[:, code - 1], benefit_contrast(later, code, outcomes)
        if shown := [later.features.schema.names.index(driver.feature) for driver in found if driver.is_shown]:
            # A model leans on noise too, so only features that were shown to change the effect may describe a group.
            groups = profiles_of(later.features.select(shown), benefit, contrast=contrast)
            smooth = [index for index in shown if _is_smooth(later.features, index)][:_MOST_CURVES]
            along = [_along(saved, split, index, code) for index in smooth]
            portraits[later.arms.labels[code]] = Portrait(_if_shown(groups.persuaded), _if_shown(groups.put_off), along)
    for position in set(range(uplift.shape[1])) - {code - 1 for code in drivers}:
        # No rule may rest on scores that were not shown to differ.
        uplift[:, position] = uplift[:, position].mean()
    policy = policy_tree_of(later, uplift, outcomes, None if prices is None else prices.take(rows))
    return Portraits(_type_shares(split), portraits, policy)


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
