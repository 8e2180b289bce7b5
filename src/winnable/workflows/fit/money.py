"""The stage that decides: the plan that `target` will run, and what it earns at the user's prices and limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from winnable.arrays import Floats, Integers, Label, sampled_rows
from winnable.data.schema import Features
from winnable.decisions.guardrails import Guardrail
from winnable.decisions.prices import Prices
from winnable.decisions.profit import Payoff, ProfitMeter, ScoredRows
from winnable.decisions.rule import Rule
from winnable.decisions.shrinkage import Shrinkage, shrunk, slope_of_model
from winnable.evaluation.calibration import heterogeneity_of, spread_of
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.effects import effect_of
from winnable.evaluation.estimate import Estimate
from winnable.evaluation.repeats import combine_estimates
from winnable.nuisance.fitting import Nuisances
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.fit.doses import DoseResponse
from winnable.workflows.fit.evidence import Effect
from winnable.workflows.fit.holdout import HeldOut
from winnable.workflows.fit.repeats import Scored, credit_repeats
from winnable.workflows.fit.study import Study

# Enough to know a share of the rows to a third of a point.
_MOST_SCORED_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class Money:
    """In `best` each row is offered its most profitable treatment. In `alone` there is only the one."""

    best: Payoff
    alone: dict[Label, Payoff]
    list_rows: int  # the length of the list for which the limits hold
    latest: Estimate | None = None  # the plan's profit per head in the latest period


@dataclass(frozen=True, eq=False)
class Decision:
    """`free_shares` has the share that the rule would give each treatment if it were free, and the only one."""

    rule: Rule
    free_shares: dict[Label, float]
    money: Money | None
    guardrails: tuple[Guardrail, ...] = ()  # all of them, without prices or caps


@dataclass(frozen=True, eq=False)
class FittedGuardrail:
    """A guardrail's model of all rows, and copies of it on the same folds as the outcome's own."""

    nuisances: Nuisances
    model: UpliftEstimator
    splits: list[HeldOut]


def read_prices(study: Study) -> Prices | None:
    """Lined up with the experiment's rows. This also checks the limits against the arms."""
    experiment, roles = study.experiment, study.roles
    roles.limits.for_treatments(experiment.arms.treatments)
    frame = pd.DataFrame(study.scores, pd.RangeIndex(experiment.n_rows), copy=False)
    return None if roles.prices is None else roles.prices.read(frame, experiment.arms, experiment.outcome)


def decide(
    study: Study,
    nuisances: Nuisances,
    model: UpliftEstimator,
    splits: Sequence[HeldOut],
    effects: Sequence[Effect],
    tested: Mapping[str, FittedGuardrail],
) -> Decision:
    experiment = nuisances.experiment
    rows = sampled_rows(experiment.n_rows, _MOST_SCORED_ROWS)
    features, weight = experiment.features.take(rows), experiment.weights()[rows]
    scores = model.predict_features(features)
    rule = rule_for(study, effects, _slopes(splits, scores, weight), np.average(scores, axis=0, weights=weight))
    guardrails = tuple(
        _guardrail(name, own, own.model.predict_features(features), weight) for name, own in tested.items()
    )
    decision = Decision(rule, free_shares(rule, scores, weight), None, guardrails)
    if (prices := read_prices(study)) is None:
        return decision
    rule = replace(rule, guardrails=study.roles.guardrail_terms.apply(guardrails))
    costs = {guardrail.name: guardrail.cost for guardrail in rule.guardrails}
    priced = [(own.nuisances, costs.get(name, 0.0)) for name, own in tested.items()]
    meter = ProfitMeter(experiment, nuisances.outcomes, prices, list_rows(study), priced)
    held_out = list(map(_side_by_side, splits, *(tested[name].splits for name in costs)))
    money = _count_money(meter, rule, ScoredRows(rows, rule.scores(model, features)), held_out, list_rows(study))
    if study.roles.date is not None and splits:
        rows = np.flatnonzero(splits[0].fold == splits[0].fold.max())
        latest, copies = _of_rows(nuisances, rows), held_out[0].scores[np.isin(held_out[0].rows, rows)]
        priced = [(_of_rows(own, rows), cost) for own, cost in priced]
        meter = ProfitMeter(latest.experiment, latest.outcomes, prices.take(rows), money.list_rows, priced)
        money = replace(money, latest=_latest_profit(meter, rule, model, latest.experiment.features, copies))
    return replace(decision, rule=rule, money=money)


def _side_by_side(split: HeldOut, *others: HeldOut) -> ScoredRows:
    scored = split.scored_rows()
    return replace(scored, scores=np.hstack([scored.scores, *(other.uplift[scored.rows] for other in others)]))


def _guardrail(name: str, tested: FittedGuardrail, scores: Floats, weight: Floats) -> Guardrail:
    """Its average effect is not shrunk, since that would understate a harm."""
    experiment, outcomes = tested.nuisances.experiment, tested.nuisances.outcomes
    effects = tuple(effect_of(Contrast.of(experiment, code, outcomes)).value for code in range(1, experiment.n_arms))
    centres = tuple(np.average(scores, axis=0, weights=weight).tolist())
    return Guardrail(name, tested.model, Shrinkage(effects, tuple(_slopes(tested.splits, scores, weight)), centres))


def _slopes(splits: Sequence[HeldOut], scores: Floats, weight: Floats) -> list[float]:
    return [_slope(splits, code, own, weight) for code, own in enumerate(scores.T, start=1)]


def rule_for(study: Study, effects: Sequence[Effect], slopes: Sequence[float], centres: Floats) -> Rule:
    experiment = study.experiment
    expected, estimates = [shrunk(one.estimate) for one in effects], [one.estimate for one in effects]
    if curve := DoseResponse.of(experiment.arms, estimates, np.bincount(experiment.arm).astype(np.float64)):
        # Taken level by level, noise would pick the best dose. A level's slope is known as well as its effect is.
        expected = curve.expected_effects().tolist()
        slopes = [float(np.average(slopes, weights=curve.effects**2 + np.diag(curve.covariance)))] * len(expected)
    shrinkage = Shrinkage(tuple(expected), tuple(slopes), tuple(centres.tolist()))
    treatments = experiment.arms.treatments
    return Rule(treatments, experiment.outcome, shrinkage, study.roles.limits.for_treatments(treatments))


def list_rows(study: Study) -> int:
    return study.roles.list_rows or round(study.experiment.n_rows / study.share)


def free_shares(rule: Rule, scores: Floats, weight: Floats) -> dict[Label, float]:
    benefits = rule.offers(scores, free_prices(*scores.shape)).net_gain > 0
    return dict(zip(rule.treatments, np.average(benefits, axis=0, weights=weight).round(12).tolist(), strict=True))


def free_prices(n_rows: int, n_treatments: int) -> Prices:
    """Profit is then the gain in the outcome itself."""
    return Prices(np.broadcast_to(1.0, n_rows), np.broadcast_to(0.0, (n_rows, n_treatments)))


def signal_of(splits: Sequence[Scored]) -> Estimate:
    """The held-out rise in benefit for one standard deviation of score.

    Where propensities differ, it counts only as far as it also holds with rows weighted by their overlap.
    """
    found = [heterogeneity_of(split.contrast, split.score, fold=split.fold) for split in splits]
    signals = [combine_estimates([one.slope for one in found])]
    if in_overlap := [one.overlap_slope for one in found if one.overlap_slope is not None]:
        signals.append(combine_estimates(in_overlap))
    signal = max(signals, key=lambda one: one.p_above_zero)
    return credit_repeats(signal, splits) if len(splits) > 1 else signal


def deviation(values: Floats, weight: Floats) -> float:
    centred = values - np.average(values, weights=weight)
    return float(np.sqrt(np.average(centred**2, weights=weight))) if np.ptp(values) else 0.0


def _slope(splits: Sequence[HeldOut], code: int, saved: Floats, weight: Floats) -> float:
    scored = [split.scored(code) for split in splits]
    if not (spreads := [spread for one in scored if (spread := spread_of(one.contrast, one.score, one.fold))]):
        return 0.0
    return slope_of_model(signal_of(scored), float(np.mean(spreads)), deviation(saved, weight))


def _of_rows(nuisances: Nuisances, rows: Integers) -> Nuisances:
    experiment = nuisances.experiment.take(rows)
    return Nuisances(experiment, None if nuisances.outcomes is None else nuisances.outcomes[rows], None, experiment)


def _latest_profit(
    meter: ProfitMeter, rule: Rule, model: UpliftEstimator, features: Features, copies: Floats
) -> Estimate:
    """`copies` has the latest period's scores from the copy that learned from all the rows before it."""
    rows = sampled_rows(features.n_rows, _MOST_SCORED_ROWS)
    saved = ScoredRows(rows, rule.scores(model, features.take(rows)))
    return meter.of_model(rule, saved, [ScoredRows(np.arange(len(copies)), copies)]).profit


def _count_money(meter: ProfitMeter, rule: Rule, saved: ScoredRows, splits: list[ScoredRows], n_rows: int) -> Money:
    def alone(position: int) -> Payoff:
        own, *tested = (
            replace(one, scores=one.scores[:, position :: len(rule.treatments)]) for one in (saved, *splits)
        )
        return meter.of_model(rule.only(position), own, tested)

    payoffs = {label: alone(position) for position, label in enumerate(rule.treatments)}
    best = meter.of_model(rule, saved, splits) if len(payoffs) > 1 else payoffs[rule.treatments[0]]
    return Money(best, payoffs, n_rows)
