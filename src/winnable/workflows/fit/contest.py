"""Champion against challenger: several scores or lists on the same rows, as rankings and as plans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from winnable.arrays import Floats, Label
from winnable.data.columns import find_label
from winnable.decisions.constraints import Shares
from winnable.decisions.profit import Payoff, ProfitMeter, ScoredRows
from winnable.decisions.rule import Rule
from winnable.decisions.shrinkage import slope_of_ranking
from winnable.errors import warn
from winnable.evaluation.estimate import Estimate
from winnable.evaluation.multiplicity import SIGNIFICANCE, holm
from winnable.evaluation.uplift_curves import Comparison, comparisons_of, curve_of
from winnable.nuisance.fitting import Nuisances
from winnable.workflows.fit import money
from winnable.workflows.fit.evidence import Effect, Ranking, best_of, judge_ranking
from winnable.workflows.fit.holdout import benefit_contrast, benefit_sign
from winnable.workflows.fit.money import Decision, Money
from winnable.workflows.fit.repeats import Scored
from winnable.workflows.fit.study import Study

# The name of the columns `uplift_<label>` together, which are one model's.
ONE_MODEL = "uplift_*"
# With more rankings than this, only each treatment's best is shown by decile.
_MOST_IN_FULL = 6


@dataclass(frozen=True)
class Rivalry:
    """Two scores for one treatment. `p_value` is two-sided, and allows for all the pairs compared."""

    treatment: Label
    first: str
    second: str
    comparison: Comparison
    p_value: float

    @property
    def is_shown(self) -> bool:
        return self.p_value < SIGNIFICANCE


@dataclass(frozen=True)
class ProfitGap:
    """The first candidate's profit less the second's. `p_value` allows for every pair that could have been picked."""

    first: str
    second: str
    difference: Estimate
    p_value: float

    @property
    def is_shown(self) -> bool:
        return self.p_value < SIGNIFICANCE


@dataclass(frozen=True, eq=False)
class Contest:
    """`payoffs` are by column, the highest first. Without prices they are gains in the outcome itself."""

    payoffs: dict[str, Payoff]
    gaps: list[ProfitGap]
    best_score: str | None

    @property
    def best(self) -> str:
        return next(iter(self.payoffs))


def compare_rankings(study: Study, nuisances: Nuisances) -> tuple[list[Ranking], list[Rivalry]]:
    """Each score against random targeting, and against each other score, for each treatment."""
    experiment, rankings, pairs = nuisances.experiment, [], []
    columns = {label: _columns_for(label, study) for label in experiment.arms.treatments}
    are_few = sum(map(len, columns.values())) <= _MOST_IN_FULL
    for code, (label, names) in enumerate(columns.items(), start=1):
        contrast = benefit_contrast(experiment, code, nuisances.outcomes)
        scores = {name: benefit_sign(experiment) * study.scores[name] for name in names}
        curves = {name: curve_of(contrast, score) for name, score in scores.items()}
        best = max(curves, key=lambda name: curves[name].area_above_random, default=None)
        for name, curve in curves.items():
            if are_few or name == best:
                rankings.append(judge_ranking(name, [Scored(contrast, scores[name])]))
            else:
                rankings.append(Ranking(label, name, curve, None, curve.p_value))
        compared = comparisons_of(contrast, list(scores.values()))
        pairs += [
            Rivalry(label, *pair, one, one.p_value) for pair, one in zip(combinations(names, 2), compared, strict=True)
        ]
    return rankings, pairs


def allow_for_pairs(pairs: Sequence[Rivalry]) -> list[Rivalry]:
    p_values = holm([pair.comparison.p_value for pair in pairs])
    return [replace(pair, p_value=p) for pair, p in zip(pairs, p_values, strict=True)]


def compare_plans(
    study: Study, nuisances: Nuisances, effects: Sequence[Effect], rankings: Sequence[Ranking]
) -> tuple[Decision, Contest | None]:
    """Each score goes through the rule that `target` runs, and each column of actions is taken as it is."""
    experiment, roles, prices = nuisances.experiment, study.roles, money.read_prices(study)
    treatments, everyone = experiment.arms.treatments, np.arange(experiment.n_rows)

    def calibrated(names: Sequence[str | None]) -> tuple[Rule, ScoredRows]:
        rule, scores = _calibrate(study, nuisances, effects, names)
        return rule, ScoredRows(everyone, scores)

    leaders = [best_of([one for one in rankings if one.treatment == label]) for label in treatments]
    rule, scored = calibrated([leader.score if leader else None for leader in leaders])
    decision = Decision(rule, money.free_shares(rule, scored.scores, experiment.weights()), None)
    if prices is None and not roles.actions:
        return decision, None
    n_rows = money.list_rows(study)
    meter = ProfitMeter(experiment, nuisances.outcomes, prices or money.free_prices(*scored.scores.shape), n_rows)
    candidates = _candidates(study)
    plans = {name: meter.of_actions(rule, study.scores[name].astype(np.intp)) for name in roles.actions}
    for name, (_, plan) in plans.items():
        if (kept := plan.by_group.max()) < 1:
            warn(f"The actions in {name!r} pass the limits, so they are measured as if {kept:.0%} were kept by lot.")
    plans |= {name: meter.of_scores(*calibrated(columns)) for name, columns in candidates.items()}
    contest = _rank_plans(meter, plans, list(candidates))
    if prices is None or contest.best_score is None:
        return decision, contest
    (rule, scored), best = calibrated(candidates[contest.best_score]), contest.payoffs[contest.best_score]
    alone = {
        label: meter.of_scores(rule.only(position), replace(scored, scores=scored.scores[:, [position]]))[0]
        for position, label in enumerate(treatments)
    }
    return replace(decision, rule=rule, money=Money(best, alone, n_rows)), contest


def _calibrate(
    study: Study, nuisances: Nuisances, effects: Sequence[Effect], names: Sequence[str | None]
) -> tuple[Rule, Floats]:
    """`names` has each treatment's column. A treatment without one is known by its overall effect alone."""
    experiment, weight = nuisances.experiment, nuisances.experiment.weights()
    scores, slopes = np.zeros((experiment.n_rows, len(names))), [0.0] * len(names)
    for position, name in enumerate(names):
        if name is not None:
            scores[:, position] = own = study.scores[name]
            contrast = benefit_contrast(experiment, position + 1, nuisances.outcomes)
            signal = money.signal_of([Scored(contrast, benefit_sign(experiment) * own)])
            slopes[position] = slope_of_ranking(signal, money.deviation(own, weight))
    return money.rule_for(study, effects, slopes, np.average(scores, axis=0, weights=weight)), scores


def _rank_plans(meter: ProfitMeter, plans: dict[str, tuple[Payoff, Shares]], scores: list[str]) -> Contest:
    """Each is compared with the best and with the first, which is taken for the champion."""

    def standing(name: str) -> tuple[float, float]:
        # Scores can lead to the same plan, such as treating everybody. The better ranking then comes first.
        payoff = plans[name][0]
        return float(f"{payoff.profit.value:.9g}"), payoff.curve.area_above_random if payoff.curve else 0.0

    names, champion = sorted(plans, key=standing, reverse=True), next(iter(plans))
    pairs, gaps = list(combinations(names, 2)), []
    for first, second in pairs:
        if {first, second} & {names[0], champion}:
            difference = meter.difference(plans[first][1], plans[second][1])
            gaps.append(ProfitGap(first, second, difference, min(1.0, difference.p_value * len(pairs))))
    return Contest({name: plans[name][0] for name in names}, gaps, next((one for one in names if one in scores), None))


def _candidates(study: Study) -> dict[str, list[str | None]]:
    """By name, the column that scores each treatment."""
    treatments, candidates = study.experiment.arms.treatments, dict[str, list[str | None]]()
    owners = {name: _owner(name, study) for name in study.roles.scores}
    owned = [label for label in owners.values() if label is not None]
    for name, owner in owners.items():
        if owner is None:
            candidates[name] = [name] * len(treatments)
        else:
            key = ONE_MODEL if len(set(owned)) == len(owned) > 1 else name
            candidates.setdefault(key, [None] * len(treatments))[treatments.index(owner)] = name
    return candidates


def _columns_for(treatment: Label, study: Study) -> list[str]:
    return [name for name in study.roles.scores if _owner(name, study) in (None, treatment)]


def _owner(name: str, study: Study) -> Label | None:
    """A column called `uplift_<label>`, as `winnable score` writes them, is judged for that treatment alone."""
    treatments = study.experiment.arms.treatments
    return find_label(name.removeprefix("uplift_"), treatments) if name.startswith("uplift_") else None
