"""What a policy would have brought, measured on an experiment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Floats, Integers, Label
from winnable.data.arms import Arms
from winnable.data.experiment import Experiment, check_experiment, resolve_columns
from winnable.data.frames import as_series, check_aligned
from winnable.data.schema import Features
from winnable.decisions.policy_scores import ArmScores, Policy, buyer_scores
from winnable.decisions.prices import Prices, pandas_by_row, read_by_arm
from winnable.errors import AssignmentError, InputError, quoted
from winnable.evaluation.design.assignment import ASSIGNMENTS, attach_propensity, settle_assignment
from winnable.evaluation.design.overlap import require_overlap
from winnable.evaluation.design.predictors_of_arm import arm_p_values
from winnable.evaluation.estimate import Estimate
from winnable.evaluation.ranking import rank_blocks
from winnable.nuisance.fitting import fit_nuisances
from winnable.nuisance.scores import weigh_population
from winnable.parameters import RandomState, check_choice, check_level, resolve_seed
from winnable.plotting import BLUE, GREY, prepare_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Policies are valued by the hundred, and one that follows the arm does so glaringly.
_FOLLOWS_ARM_LEVEL = 1e-8


@dataclass(frozen=True, eq=False, repr=False)
class PolicyValue:
    """The mean outcome, or the money per head, if everyone got their choice.

    Each `over_` is the policy less a rival, paired on the same rows. The likeliest buyers are as many rows as
    the policy treats, with the same mix of treatments; that rival needs features or predicted outcomes.
    """

    estimate: Estimate
    share_treated: float
    over_nobody: Estimate
    over_everybody: dict[Label, Estimate]
    over_buyers: Estimate | None
    measure: str

    @property
    def value(self) -> float:
        return self.estimate.value

    @property
    def lower(self) -> float:
        return self.estimate.lower

    @property
    def upper(self) -> float:
        return self.estimate.upper

    @property
    def standard_error(self) -> float:
        return self.estimate.standard_error

    def to_frame(self) -> pd.DataFrame:
        """A row a rival: its own value, and the policy's `difference` from it, with an interval and a test."""
        rivals = {"nobody": self.over_nobody}
        rivals |= {f"everybody: {label}": gain for label, gain in self.over_everybody.items()}
        if self.over_buyers is not None:
            rivals["likeliest buyers"] = self.over_buyers
        table = pd.DataFrame([gain.to_dict() for gain in rivals.values()], index=pd.Index(rivals, name="rival"))
        table = table.rename(columns={"value": "difference"})
        table.insert(0, "rival_value", self.value - table["difference"])
        return table

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The policy's difference from each rival, with its interval."""
        ax, table = prepare_axes(ax, xlabel=f"{self.measure}: the policy less its rival"), self.to_frame()
        places = -np.arange(len(table))
        ax.axvline(0, color=GREY, linewidth=1)
        ax.hlines(places, table["lower"], table["upper"], color=BLUE)
        ax.plot(table["difference"], places, "o", color=BLUE)
        ax.set_yticks(places, [f"Treat {rival}" for rival in table.index], parse_math=False)
        return ax

    def __repr__(self) -> str:
        table = self.to_frame().drop(columns=["standard_error", "note"]).to_string(float_format="{:.4g}".format)
        return f"{self.measure}, treating {self.share_treated:.1%}: {self.estimate.describe()}\n{table}"


def policy_value(
    y: Any,
    choice: Any,
    *,
    treatment: Any,
    control: Any = None,
    positive: Any = None,
    X: Any = None,
    predictions: Any = None,
    sample_weight: Any = None,
    propensity: Any = None,
    unit: Any = None,
    strata: Any = None,
    adjust_for: Any = None,
    count: Any = None,
    population: str = "all",
    value: Any = None,
    cost: Any = None,
    conversion_cost: Any = None,
    assignment: str = "check",
    vouch: Sequence[str] = (),
    level: float = 0.95,
    random_state: RandomState = 0,
) -> PolicyValue:
    """The mean outcome if every row got its `choice`, from doubly robust scores (Athey and Wager 2021).

    Parameters
    ----------
    y : array-like or str
        The outcome. With `X`, this and the design's arguments may name its columns.
    choice : label or array-like
        An arm's label for each row, or one for all. It must not have been learned from these rows' outcomes.
    treatment : array-like or str
        The arm that each row really got.
    control, positive : label, optional
        The control arm, and the outcome that counts as a success, where they are not plain.
    X : table, optional
        Features, from which outcomes are cross-fitted.
    predictions : table, optional
        Your own held-out outcomes instead: one column an arm, named for the arms or control first.
    sample_weight, propensity, unit, strata, adjust_for, count, population : optional
        The design, as for an estimator's `fit`.
    value, cost, conversion_cost : optional
        Prices, as for `allocate`. The result is then money per head.
    assignment, vouch : optional
        As for the estimators.
    level : float
        The coverage of intervals.
    random_state : int, optional
        Fixes the folds.

    Returns
    -------
    PolicyValue
        The value, and its differences from treating nobody, everybody and the likeliest buyers.
    """
    check_choice("assignment", assignment, ASSIGNMENTS)
    roles = {"treatment": treatment, "sample_weight": sample_weight, "propensity": propensity, "unit": unit}
    roles |= {"strata": strata, "adjust_for": adjust_for, "count": count}
    settings = {"control": control, "positive": positive, "population": population, "for_fitting": X is not None}
    experiment = check_experiment(X, y, **settings, **roles)
    frame, _, inputs = resolve_columns(X, {"y": y, **roles})
    by_row = {"predictions": predictions, "value": value, "cost": cost, "conversion_cost": conversion_cost}
    by_row = pandas_by_row(by_row, len(frame), experiment.arms.treatments)
    check_aligned(y=inputs["y"], treatment=inputs["treatment"], choice=choice, **by_row)

    arms, seed = experiment.arms, resolve_seed(random_state)
    codes = arms.encode(as_series([choice] * len(frame) if np.ndim(choice) == 0 else choice, "choice"))
    prices = Prices.if_given(value, cost, conversion_cost, n_rows=len(frame), treatments=arms.treatments)
    if X is not None:
        experiment = settle_assignment(experiment, assignment, vouch, seed, None)
    elif len(vouch) or (assignment == "observational" and propensity is None):
        raise InputError('assignment="observational" and vouch= need the features. Pass X=, or else propensity=.')
    else:
        experiment = attach_propensity(experiment, seed, None, observational=False)
    is_modelled = assignment == "observational" or adjust_for is not None
    require_overlap(experiment, is_estimated=is_modelled and propensity is None)
    kept = experiment.given_rows
    if assignment == "check" and propensity is None and adjust_for is None:
        _refuse_choice_that_follows_arm(experiment, codes[kept])
    if predictions is None:
        nuisances = fit_nuisances(experiment, seed, None)
        experiment, predictions = nuisances.experiment, nuisances.outcomes
    else:
        experiment, predictions = weigh_population(experiment), _read_predictions(predictions, arms, len(frame))[kept]
    prices = None if prices is None else prices.take(kept)
    return policy_value_of(experiment, codes[kept], predictions=predictions, prices=prices, level=level)


def policy_value_of(
    experiment: Experiment,
    choice: Integers,
    *,
    predictions: Floats | None = None,
    prices: Prices | None = None,
    level: float = 0.95,
) -> PolicyValue:
    """`choice` holds arm codes, with 0 for the control. Money counts an outcome to minimize as a loss."""
    level = check_level(level)
    scores = ArmScores(experiment, predictions, prices)
    shares = np.bincount(choice, scores.weight, minlength=experiment.n_arms)

    def over(rival: Policy) -> Estimate:
        return scores.estimate(lambda code: (choice == code).astype(np.float64) - rival(code), level)

    over_arms = [over(_always(code)) for code in range(experiment.n_arms)]
    return PolicyValue(
        estimate=scores.estimate(lambda code: choice == code, level),
        share_treated=float(shares[1:].sum()),
        over_nobody=over_arms[0],
        over_everybody=dict(zip(experiment.arms.treatments, over_arms[1:], strict=True)),
        over_buyers=None if predictions is None else over(_likeliest_buyers(predictions, scores.weight, shares)),
        measure=f"Mean {experiment.outcome.name}" if prices is None else "Money per head",
    )


def _always(arm: int) -> Policy:
    return lambda code: float(code == arm)


def _likeliest_buyers(predictions: Floats, weight: Floats, shares: Array) -> Policy:
    """Rows that tie at the cut-off each have the same chance of treatment, so their order plays no part."""
    treated = shares[1:].sum()
    if not treated:
        return _always(0)
    block = rank_blocks(buyer_scores(predictions))
    sizes = np.bincount(block, weight)
    chance = np.clip((treated - np.cumsum(sizes)) / sizes + 1, 0, 1).round(6)[block] if shares[0] else 1.0
    return lambda code: chance * (shares[code] / treated) if code else 1 - chance


def _read_predictions(predictions: Any, arms: Arms, n_rows: int) -> Floats:
    numbers = read_by_arm(predictions, "prediction", arms.labels)
    if numbers.shape != (n_rows, len(arms)):
        raise InputError(
            f"The predictions have shape {numbers.shape}, not {(n_rows, len(arms))}. Give each row's predicted "
            f"outcome in every arm, in the order {quoted(arms.labels, most=len(arms))}."
        )
    return numbers


def _refuse_choice_that_follows_arm(experiment: Experiment, choice: Integers) -> None:
    as_feature = Features.learn(pd.DataFrame({"choice": choice}), ["choice"])
    if arm_p_values(replace(experiment, features=as_feature))[0] < _FOLLOWS_ARM_LEVEL:
        raise AssignmentError(
            f"The choice predicts the arm that rows got ({experiment.arms.name!r}), which it cannot in a clean "
            "experiment. Base it only on what was known before treatment. If rows had different chances of "
            'treatment, give propensity=, or X= with assignment="observational". If whole groups were randomized, '
            'give unit=. If you are sure that the arms were drawn at random, use assignment="random".',
            ["choice"],
        )
