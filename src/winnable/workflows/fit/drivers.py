"""What drives uplift, for any model: which features its scores lean on, and the effects seen in their groups."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers
from winnable.data.schema import Features
from winnable.evaluation.effects import GroupEffects, group_effects_of
from winnable.evaluation.multiplicity import SIGNIFICANCE, holm
from winnable.evaluation.secondary.subgroups import feature_groups
from winnable.threads import stop_if_abandoned
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.fit.holdout import HeldOut, benefit_contrast

_SAMPLE_ROWS = 1_000
_MOST_SHUFFLED = 100
_TOP_FEATURES = 4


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
