"""Whether new rows still look like those that a model learned from, one feature at a time (covariate shift)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from winnable.arrays import Array, Floats, Integers, sampled_rows
from winnable.data.experiment import Experiment
from winnable.data.schema import Feature, Features, Schema
from winnable.data.values import MISSING_CODE
from winnable.errors import warn
from winnable.storable import require, storable

_DECILES = np.arange(1, 10) / 10
_MOST_CATEGORIES = 20
# Importance is a share of squares, so a feature with this much moves the scores by a tenth of their spread.
_IMPORTANT = 0.01
# The customary mark of a major shift in the population stability index.
_MAJOR_SHIFT = 0.25
# How often chance alone may pass for a shift, in one column.
_FALSE_ALARMS = 1e-5
_MOST_NAMED = 5
_MOST_ROWS = 50_000


@storable("FeatureProfile")
@dataclass(frozen=True)
class FeatureProfile:
    """The share of the rows in each bin of one feature: tenths of a number, or the commonest categories.

    The last bin holds blanks. `n_units` counts the independent rows or groups behind the shares.
    """

    name: str
    edges: tuple[float, ...]
    shares: tuple[float, ...]
    n_units: float
    importance: float

    def __post_init__(self) -> None:
        is_sound = len(self.shares) == len(self.edges) + 2 and min(self.shares) >= 0 and self.n_units > 0
        require(is_sound and list(self.edges) == sorted(self.edges), "a feature's profile is malformed")

    @classmethod
    def learn(
        cls, feature: Feature, values: Array, weight: Floats, n_units: float, importance: float
    ) -> "FeatureProfile":
        if feature.kind == "category":
            edges: Array = np.arange(min(len(feature.categories), _MOST_CATEGORIES))
        else:
            known = values[~np.isnan(values)]
            # The value below the largest gives a rare 0 among many 1s a bin of its own.
            edges = (
                np.r_[np.quantile(known, _DECILES, method="lower"), np.unique(known)[-2:-1]] if len(known) else known
            )
        edges = np.unique(edges).astype(float)
        shares = np.bincount(_bins(feature, values, edges), weight, len(edges) + 2) / weight.sum()
        return cls(feature.name, tuple(edges.tolist()), tuple(shares.tolist()), n_units, importance)

    def has_shifted(self, counts: Floats) -> bool:
        """Whether the new rows' `counts` are further from the shares than chance and a major shift together."""
        n_rows, shares = counts.sum(), np.array(self.shares)
        # Freeman and Tukey's distance equals the stability index for small shifts, and stays finite for an empty bin.
        distance = 4 * np.sum((np.sqrt(counts / n_rows) - np.sqrt(shares)) ** 2)
        by_chance = special.chdtri(len(shares) - 1, _FALSE_ALARMS) * (1 / n_rows + 1 / self.n_units)
        # A rare flag that is now never set has moved little, but can be told for sure.
        is_stuck = counts.max() == n_rows and distance > by_chance
        return bool(is_stuck or distance > _MAJOR_SHIFT + by_chance)


def profile_features(experiment: Experiment, importance: Floats) -> tuple[FeatureProfile, ...]:
    """A profile of each feature. `importance` has each one's share in the variation of the scores."""
    rows = sampled_rows(experiment.n_rows, _MOST_ROWS)
    weight, features = experiment.weights()[rows], experiment.features
    by_unit = weight if experiment.unit is None else np.bincount(experiment.unit[rows], weight)
    n_units = float(by_unit.sum() ** 2 / (by_unit @ by_unit))
    return tuple(
        FeatureProfile.learn(feature, features.values_at(index, rows), weight, n_units, float(importance[index]))
        for index, feature in enumerate(features.schema.features)
    )


class DriftWatch:
    """Counts new rows, a batch at a time, in the bins of the features that the scores depend on."""

    def __init__(self, profiles: Sequence[FeatureProfile], schema: Schema) -> None:
        important = [one for one in profiles if one.importance >= _IMPORTANT and one.name in schema.names]
        self._profiles = sorted(important, key=lambda profile: -profile.importance)
        self._schema, self._columns = schema, [schema.names.index(profile.name) for profile in self._profiles]

    def count(self, features: Features) -> Floats:
        """Counts that may be added up over batches."""
        counts = [np.zeros(0)]
        for profile, column in zip(self._profiles, self._columns, strict=True):
            bins = _bins(self._schema.features[column], features.columns[column], np.array(profile.edges))
            counts.append(np.bincount(bins, minlength=len(profile.shares)).astype(float))
        return np.concatenate(counts)

    def warn_of_shifts(self, counts: Floats | float) -> None:
        if not np.any(counts):
            return
        parts = np.split(counts, np.cumsum([len(profile.shares) for profile in self._profiles])[:-1])
        shifts = [
            _describe(self._schema.features[column], profile, own / own.sum())
            for profile, column, own in zip(self._profiles, self._columns, parts, strict=True)
            if profile.has_shifted(own)
        ]
        if shifts:
            more = f"; and {len(shifts) - _MOST_NAMED} more" * (len(shifts) > _MOST_NAMED)
            warn(
                f"Values have shifted far since fitting, in columns that the scores depend on: "
                f"{'; '.join(shifts[:_MOST_NAMED])}{more}. Check how the table was made. If these people really do "
                "differ, the report's figures may not hold for them."
            )


def _bins(feature: Feature, values: Array, edges: Floats) -> Integers:
    if feature.kind == "category":
        known = np.where(values < 0, len(edges), np.minimum(values, len(edges)))
        return np.where(values == MISSING_CODE, len(edges) + 1, known)
    # In single precision, so that a value that was packed or written as text stays on its side of an edge.
    with np.errstate(over="ignore"):
        bins = np.searchsorted(edges.astype(np.float32), values.astype(np.float32))
    return np.where(np.isnan(values), len(edges) + 1, bins)


def _describe(feature: Feature, profile: FeatureProfile, now: Floats) -> str:
    """By the bin that grew most."""
    edges, grown = profile.edges, int(np.argmax(np.sqrt(now) - np.sqrt(profile.shares)))
    if grown > len(edges):
        what = "blank"
    elif feature.kind == "category":
        what = repr(feature.categories[grown]) if grown < len(edges) else "a rare or new category"
    else:
        ends = [str(np.datetime64(int(end), "D")) if feature.kind == "date" else f"{end:.4g}" for end in edges]
        sides = [f"over {end}" for end in ends[:grown][-1:]] + [f"at most {end}" for end in ends[grown:][:1]]
        what = " and ".join(sides) or "filled in"
    return f"{feature.name!r} is {what} in {now[grown]:.0%} of rows, against {profile.shares[grown]:.0%} then"
