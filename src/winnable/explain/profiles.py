"""What sets apart the rows that a model expects a treatment to persuade, and those that it expects to put off."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable.arrays import Booleans, Floats, Label, sampled_rows
from winnable.data.schema import Features, Schema
from winnable.engine.binning import Binned
from winnable.errors import InputError, quoted
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.effects import effect_of
from winnable.evaluation.estimate import Estimate
from winnable.explain.conditions import COARSE_BINS, candidate_conditions
from winnable.explain.inputs import (
    is_harm,
    read_features,
    read_held_out_rows,
    require_uplift_model,
    treatment_position,
)
from winnable.parameters import RandomState, check_number
from winnable.plotting import BLUE, GREY, VERMILION, add_legend, prepare_axes, show_percent
from winnable.uplift.base import ROLES, UpliftEstimator
from winnable.uplift.tree.conditions import describe_bins

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Enough to give a trait's share in a fifth of the rows to half a point.
_SAMPLE_ROWS = 50_000
# As many as a reader takes in at a glance.
_MOST_TRAITS = 5
# A trait is shown if it is this much commoner in the group, and by more standard errors than the best of many
# conditions would be by chance.
_SMALLEST_GAP = 0.05
_SMALLEST_Z = 4.0


@dataclass(frozen=True, eq=False)
class Profile:
    """A group of rows. `traits` has a row a `trait`, with its share `in_group` and `in_all`.

    `observed` is the group's uplift on held-out rows, if outcomes were given. Only that is evidence.
    """

    share: float
    predicted: float
    traits: pd.DataFrame
    observed: Estimate | None


@dataclass(frozen=True, eq=False, repr=False)
class Profiles:
    """A group is None if the model expects it of nobody."""

    persuaded: Profile | None
    put_off: Profile | None

    def groups(self) -> dict[str, Profile]:
        both = {"persuaded": self.persuaded, "put off": self.put_off}
        return {name: profile for name, profile in both.items() if profile is not None}

    def to_frame(self) -> pd.DataFrame:
        rows = [(name, *row) for name, group in self.groups().items() for row in group.traits.to_numpy()]
        return pd.DataFrame(rows, columns=["group", "trait", "in_group", "in_all"])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        ax, table = prepare_axes(ax, xlabel="Share of rows with the trait"), self.to_frame()
        places = -np.arange(len(table))
        ax.hlines(places, table["in_all"], table["in_group"], color=GREY, linewidth=1)
        ax.plot(table["in_all"], places, "o", color=GREY, markerfacecolor="white", label="Everyone")
        for name, color, marker in (("persuaded", BLUE, "^"), ("put off", VERMILION, "v")):
            if (rows := (table["group"] == name).to_numpy()).any():
                ax.plot(table["in_group"][rows], places[rows], marker, color=color, label=f"Predicted to be {name}")
        labels = [trait if len(trait) <= 45 else f"{trait[:42]}..." for trait in table["trait"]]
        ax.set_yticks(places, labels, parse_math=False)
        ax.set_xlim(0, 1.03)
        show_percent(ax.xaxis)
        add_legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.15))
        return ax

    def __repr__(self) -> str:
        lines = []
        for name, group in self.groups().items():
            observed = (
                "not checked against outcomes" if group.observed is None else f"observed {group.observed.describe()}"
            )
            lines.append(f"Predicted to be {name}: {group.share:.0%} of rows. Uplift {group.predicted:.3g}, {observed}")
            lines += [
                f"    {trait}: {inside:.0%}, against {overall:.0%} of all"
                for trait, inside, overall in group.traits.to_numpy()
            ]
        return "\n".join(lines) or "The model predicts no uplift for any row."


def uplift_profiles(
    model: UpliftEstimator,
    table: Any,
    y: Any = None,
    *,
    arm: Label | None = None,
    share: float = 0.2,
    treatment: Any = None,
    sample_weight: Any = None,
    propensity: Any = None,
    unit: Any = None,
    strata: Any = None,
    adjust_for: Any = None,
    count: Any = None,
    population: str | None = None,
    held_out: bool = False,
    minimize: bool | None = None,
    random_state: RandomState = 0,
) -> Profiles:
    """Describe the rows with the most predicted benefit, and those with the most predicted harm.

    Parameters
    ----------
    model : uplift estimator
        A fitted model of any kind.
    table : table or array
        Rows with the features that the model was fitted on.
    y : array-like or str, optional
        The outcome. With it, each group's uplift is also measured on held-out rows.
    arm : label, optional
        The treatment to describe. It is needed only if there are several.
    share : float, default 0.2
        The share of the rows in each group. Rows that tie at a group's edge all belong to it.
    treatment : array-like or str, optional
        Each row's arm. From here to `population`, the default is what was named in `fit`.
    sample_weight : array-like or str, optional
        Sampling weights.
    propensity : array-like or str, optional
        Each row's probability of treatment.
    unit : array-like or str, optional
        The group that was randomized, if rows were not.
    strata : array-like, str or list of str, optional
        The groups within which the arms were drawn.
    adjust_for : array-like, str or list of str, optional
        Columns that came before treatment, to adjust for.
    count : array-like or str, optional
        The number of independent people that each row stands for.
    population : {"all", "treated", "overlap"}, optional
        Whose effect is measured, where propensities differ.
    held_out : bool, default False
        True says that the model was fitted on none of these rows. Otherwise a copy of it is fitted on half of them,
        and only the other half is measured.
    minimize : bool, optional
        Whether the outcome is a harm. The default is what the model was told.
    random_state : int, default 0
        Fixes the halves and the models that are fitted on them.

    Returns
    -------
    Profiles
        The groups `persuaded` and `put_off`, each with the conditions that are most over-represented in it.
    """
    require_uplift_model(model)
    roles = dict(
        zip(ROLES, (treatment, sample_weight, propensity, unit, strata, adjust_for, count, population), strict=True)
    )
    position, minimize = treatment_position(model.arms_, arm), is_harm(model, minimize)
    share = check_number("share", share, 0, 1, closed="right")
    if y is not None:
        rows = read_held_out_rows(model, table, y, roles, held_out, minimize, random_state)
        contrast = Contrast.of(rows.experiment, position + 1, rows.outcomes)
        return profiles_of(rows.experiment.features, rows.uplift[:, position], minimize, share, contrast)
    if unused := ["held_out"] * bool(held_out) + sorted(role for role, given in roles.items() if given is not None):
        raise InputError(f"Without outcomes there is no use for {quoted(unused)}. Pass y as well.")
    features = read_features(model, table)
    return profiles_of(features, model.predict_features(features)[:, position], minimize, share)


def profiles_of(
    features: Features, uplift: Floats, minimize: bool = False, share: float = 0.2, contrast: Contrast | None = None
) -> Profiles:
    """With a `contrast` on the same rows, `uplift` must come from a model that saw none of them."""
    weight = np.ones(len(uplift)) if contrast is None or contrast.weight is None else contrast.weight
    sample = sampled_rows(len(uplift), _SAMPLE_ROWS)
    binned = Binned.learn(features.take(sample), COARSE_BINS)

    def profile(score: Floats) -> Profile | None:
        members = (score > 0) & (score >= np.quantile(score, 1 - share, weights=weight, method="inverted_cdf"))
        if not members.any():
            return None
        return Profile(
            share=float(np.average(members, weights=weight)),
            predicted=float(np.average(uplift[members], weights=weight[members])),
            traits=_traits(features.schema, binned, members[sample], weight[sample]),
            observed=None if contrast is None else effect_of(contrast.take(members)),
        )

    benefit = -uplift if minimize else uplift
    return Profiles(profile(benefit), profile(-benefit))


def _traits(schema: Schema, binned: Binned, members: Booleans, weight: Floats) -> pd.DataFrame:
    """For each feature, the condition that is most over-represented among the members."""
    in_group, in_all = weight * members / (weight @ members or 1.0), weight / weight.sum()
    least_gap = max(_SMALLEST_GAP, _SMALLEST_Z * 0.5 * float(np.linalg.norm(in_group - in_all)))
    found = []
    for feature, bins in enumerate(binned.X_binned.T):
        conditions = candidate_conditions(binned, feature, weight, members[:, None].astype(float))
        conditions = np.vstack([conditions, ~conditions])
        inside, overall = (conditions @ np.bincount(bins, part, conditions.shape[1]) for part in (in_group, in_all))
        if len(conditions) and (inside - overall).max() >= least_gap:
            best = int(np.argmax(inside - overall))
            found.append((describe_bins(schema, binned.binner, feature, conditions[best]), inside[best], overall[best]))
    found.sort(key=lambda trait: trait[2] - trait[1])
    return pd.DataFrame(found[:_MOST_TRAITS], columns=["trait", "in_group", "in_all"])
