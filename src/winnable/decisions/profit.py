"""What a decision rule earns, measured on an experiment with doubly robust scores.

    profit = share treated x the profit of treating everybody + what choosing adds to a random choice

The first part needs no model, so all rows measure it. The saved model has seen all rows, so for the second part
copies that did not see a row stand in for it. They only put rows in order: the rule and its shares stay the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.data.experiment import Experiment
from winnable.decisions.constraints import Shares
from winnable.decisions.policy_scores import ArmScores, buyer_scores
from winnable.decisions.prices import Prices
from winnable.decisions.rule import Offers, Rule
from winnable.evaluation.contrast import CONTROL, TREATED, Contrast
from winnable.evaluation.curve import Curve
from winnable.evaluation.estimate import Estimate
from winnable.evaluation.multiplicity import simultaneous
from winnable.evaluation.repeats import combine_curves, combine_estimates
from winnable.evaluation.uplift_curves import curve_of
from winnable.nuisance.fitting import Nuisances
from winnable.nuisance.scores import doubly_robust_uplift

# By arm code, each row's probability of a treatment. Arms that nobody gets are left out.
Chances = dict[int, Floats | float]


@dataclass(frozen=True, repr=False)
class Profit(Estimate):
    """An estimate whose interval reaches further down by `below`, and further up by `above`."""

    below: float = 0.0
    above: float = 0.0

    @property
    def lower(self) -> float:
        return super().lower - self.below

    @property
    def upper(self) -> float:
        return super().upper + self.above

    def scaled(self, factor: float) -> "Profit":
        below, above = (self.below, self.above) if factor >= 0 else (self.above, self.below)
        return replace(Profit(**vars(super().scaled(factor))), below=below * abs(factor), above=above * abs(factor))


@dataclass(frozen=True, eq=False)
class Payoff:
    """Money per head of the whole population, against treating nobody. Each `over_` is paired on the same rows."""

    shares: Floats  # of the rows, for each treatment on offer
    cost: float
    profit: Estimate
    everybody: Estimate  # with the single treatment that earns most, whatever the limits
    over_everybody: Estimate
    over_random: Estimate  # over as many rows, drawn at random
    curve: Curve | None = None  # as more are given their best offer, whatever the limits
    buyers: Curve | None = None  # the same, in the order of the predicted outcome
    side_effects: dict[str, Estimate] = field(default_factory=dict)  # on each guardrail; the intervals hold together

    @property
    def share(self) -> float:
        return min(float(self.shares.sum()), 1.0)


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """`scores` is (rows, treatments), for the experiment's `rows`.

    Held-out scores also have each row's `fold` and, for each fold, the share of all rows that its model learned from.
    """

    rows: Integers
    scores: Floats
    fold: Integers | None = None
    learned_from: Floats | None = None


class ProfitMeter:
    """Measures plans on one experiment. Limits hold for a list of `list_rows` rows like the experiment's."""

    def __init__(
        self,
        experiment: Experiment,
        outcomes: Floats | None,
        prices: Prices,
        list_rows: float,
        guardrails: Sequence[tuple[Nuisances, float]] = (),
    ) -> None:
        """`guardrails` has the nuisances of each, and its price."""
        self._experiment, self._outcomes, self._prices, self._list_rows = experiment, outcomes, prices, list_rows
        self._side_scores = {}
        for own, price in guardrails:
            self._side_scores[own.experiment.outcome.name] = ArmScores(own.experiment, own.outcomes, None)
            # Each row's doubly robust effect on the guardrail is an unbiased guess at what it adds to the cost.
            effects = [doubly_robust_uplift(own.experiment, own.by_arm, code) for code in range(1, experiment.n_arms)]
            prices = replace(prices, cost=prices.cost + price * np.column_stack(effects))
        self._scores = ArmScores(experiment, outcomes, prices)
        self._everybody = {code: self.value({code: 1.0}) for code in range(1, experiment.n_arms)}
        self._untreated = self._scores.predicted(0)
        self._contrast = replace(
            Contrast.of(experiment),
            role=np.where(experiment.arm == 0, CONTROL, TREATED),
            doubly_robust=True,
            is_rate=False,
            overlap=None,
            jump=self._scores.jump * float(np.sqrt(self._scores.weight @ prices.value**2)),
        )

    def value(self, plan: Chances, rival: Chances | None = None) -> Estimate:
        """The profit per head of a plan, less that of a rival or of treating nobody."""
        return _gain(self._scores, plan, rival or {})

    def of_model(self, rule: Rule, saved: ScoredRows, splits: Sequence[ScoredRows]) -> Payoff:
        """`saved` has the saved model's scores of its own training rows, and `splits` those of the copies."""
        codes, offers = self._codes(rule), self._offers(rule, saved)
        plan, weight = rule.shares(offers, self._list_weight(saved)), self._list_weight(saved) / self._list_rows
        shares = plan.totals(weight).round(12)
        stand_ins = [replace(split, scores=self._matched(split, saved)) for split in splits]
        tested = [self._tested(rule, shares, split) for split in stand_ins] or [(_at_random(codes, shares),) * 2]
        payoff = self._payoff(codes, shares, plan.use(offers.cost, weight), [plans[0] for plans in tested])
        # The copies had less to learn from, so the upper end follows their learning curve up to all the rows.
        ceiling = combine_estimates([self.value(plans[1]) for plans in tested]).upper
        payoff = replace(payoff, profit=_widened(payoff, ceiling))
        return self._with_curves(payoff, rule, stand_ins, with_buyers=True)

    def of_scores(self, rule: Rule, scores: ScoredRows) -> tuple[Payoff, Shares]:
        """For scores of all the rows, from a model that saw none of them."""
        offers = self._offers(rule, scores)
        plan = rule.shares(offers, self._list_weight(scores))
        payoff = self._of_plan(self._codes(rule), plan, offers.cost)
        payoff = replace(payoff, profit=_widened(payoff, payoff.profit.upper))
        return self._with_curves(payoff, rule, [scores], with_buyers=False), plan

    def of_actions(self, rule: Rule, arm: Integers) -> tuple[Payoff, Shares]:
        """For each row's arm code. If the list passes a limit, the same share of every treatment is dropped."""
        n_treatments, weight = len(rule.treatments), self._scores.weight * self._list_rows
        treated = np.column_stack([self._scores.predicted(code) for code in range(1, n_treatments + 1)])
        plan, cost = Shares.of_choice(arm, n_treatments), self._prices.expected_cost(treated)
        uses = [(one.bound, plan.use(one.usage, weight)) for one in rule.limits.constraints(cost, rule.treatments)]
        plan = Shares(arm, plan.by_group * min([1.0, *(bound / used for bound, used in uses if used > bound)]))
        return self._of_plan(self._codes(rule), plan, cost), plan

    def difference(self, first: Shares, second: Shares) -> Estimate:
        codes = list(self._everybody)
        return self.value(_chances(codes, first), _chances(codes, second))

    def _codes(self, rule: Rule) -> list[int]:
        return [self._experiment.arms.labels.index(label) for label in rule.treatments]

    def _list_weight(self, scored: ScoredRows) -> Floats:
        weight = self._scores.weight[scored.rows]
        return np.asarray(weight * (self._list_rows / weight.sum()))

    def _offers(self, rule: Rule, scored: ScoredRows) -> Offers:
        prices = self._prices
        if len(rule.treatments) < len(self._everybody):
            prices = prices.only(self._codes(rule)[0] - 1)
        return rule.offers(scored.scores, prices.take(scored.rows), self._untreated[scored.rows])

    def _matched(self, split: ScoredRows, saved: ScoredRows) -> Floats:
        """Quantile mapping: each held-out row gets the score that the saved model gives at the same rank."""
        matched, weight, saved_weight = np.empty_like(split.scores), self._list_weight(split), self._list_weight(saved)
        for position, own in enumerate(saved.scores.T):
            order = np.argsort(own)
            ranks, totals = (np.r_[0, np.cumsum(part[order])] for part in (saved_weight, saved_weight * own))
            for rows in _folds(split):
                block = np.unique(split.scores[rows, position], return_inverse=True)[1]
                edges = np.r_[0, np.cumsum(np.bincount(block, weight[rows]))] * (ranks[-1] / weight[rows].sum())
                means = np.diff(np.interp(edges, ranks, totals)) / np.maximum(np.diff(edges), np.finfo(float).tiny)
                matched[rows, position] = np.clip(means, own.min(), own.max())[block]
        return matched

    def _tested(self, rule: Rule, shares: Floats, split: ScoredRows) -> tuple[Chances, Chances]:
        """Weights on the rows that measure the plan: as the copies chose, and as a copy taught by all rows would."""
        codes, weight, folds = self._codes(rule), self._scores.weight[split.rows], _folds(split)
        plan = rule.shares(self._offers(rule, split), self._list_weight(split))
        sizes = np.array([weight[rows].sum() for rows in folds])
        emphases = (sizes / sizes.sum(), _extrapolating(sizes / sizes.sum(), split.learned_from))
        plans = _at_random(codes, shares), _at_random(codes, shares)
        for code in plans[0]:
            chance = np.broadcast_to(plan.of(codes.index(code)), len(weight))
            for chances, emphasis in zip(plans, emphases, strict=True):
                chances[code] = own = np.full(self._experiment.n_rows, chances[code])
                for rows, factor in zip(folds, emphasis / sizes, strict=True):
                    own[split.rows[rows]] += factor * (chance[rows] - np.average(chance[rows], weights=weight[rows]))
        return plans

    def _of_plan(self, codes: list[int], plan: Shares, cost: Floats) -> Payoff:
        weight = self._scores.weight
        return self._payoff(codes, plan.totals(weight).round(12), plan.use(cost, weight), [_chances(codes, plan)])

    def _payoff(self, codes: list[int], shares: Floats, cost: float, repeats: Sequence[Chances]) -> Payoff:
        def over(rival: Chances) -> Estimate:
            return combine_estimates([self.value(plan, rival) for plan in repeats])

        best = max(codes, key=lambda code: self._everybody[code].value)
        gains = over({}), self._everybody[best], over({best: 1.0}), over(_at_random(codes, shares))
        beside = [combine_estimates([_gain(own, plan, {}) for plan in repeats]) for own in self._side_scores.values()]
        return Payoff(
            shares, cost, *gains, side_effects=dict(zip(self._side_scores, simultaneous(beside), strict=True))
        )

    def _with_curves(self, payoff: Payoff, rule: Rule, splits: Sequence[ScoredRows], with_buyers: bool) -> Payoff:
        curves, buyers, codes = [], [], self._codes(rule)
        for split in splits:
            net_gain, n_rows = self._offers(rule, split).net_gain, self._experiment.n_rows
            offered, score, fold = np.zeros(n_rows, dtype=np.uint8), np.zeros(n_rows), np.full(n_rows, -1)
            offered[split.rows], score[split.rows] = np.array(codes)[net_gain.argmax(axis=1)], net_gain.max(axis=1)
            fold[split.rows] = 0 if split.fold is None else split.fold
            contrast = replace(self._contrast, value=self._scores.gain_of(offered))
            # The curve's end needs no order, so it is measured on all rows, as the plan's profit is.
            end = self._everybody[codes[0]].value if len(codes) == 1 else None
            curves.append(_in_money(curve_of(contrast, score, fold=fold), end))
            if with_buyers and self._outcomes is not None:
                buyers.append(_in_money(curve_of(contrast, buyer_scores(self._outcomes), fold=fold), end))
        curve, by_outcome = (combine_curves(repeats) if repeats else None for repeats in (curves, buyers))
        return replace(payoff, curve=curve, buyers=by_outcome)


def _gain(scores: ArmScores, plan: Chances, rival: Chances) -> Estimate:
    difference = {code: plan.get(code, 0.0) - rival.get(code, 0.0) for code in sorted({*plan, *rival})}
    difference[0] = -sum(difference.values())
    return scores.estimate(lambda code: np.round(difference.get(code, 0.0), 12), 0.95)


def _at_random(codes: Sequence[int], shares: Floats) -> Chances:
    return {code: float(share) for code, share in zip(codes, shares, strict=True) if share}


def _chances(codes: Sequence[int], plan: Shares) -> Chances:
    return {code: plan.of(position) for position, code in enumerate(codes)}


def _folds(split: ScoredRows) -> list[Integers]:
    fold = np.zeros(len(split.rows)) if split.fold is None else split.fold
    return [np.flatnonzero(fold == code) for code in np.unique(fold)]


def _extrapolating(shares: Floats, learned_from: Floats | None) -> Floats:
    """Least-squares weights on the folds, for a gain that falls short in proportion to 1 / (rows learned from)."""
    if learned_from is None or not np.ptp(learned_from):
        return shares
    centred = 1 / learned_from - (mean := shares @ (1 / learned_from))
    return np.asarray(shares * (1 + centred * (1 - mean) / (shares @ centred**2)))


def _widened(payoff: Payoff, ceiling: float) -> Estimate:
    """The plan follows the effects and the rankings that looked best, so the lower end allows for all (Bonferroni)."""
    profit, n_chances = payoff.profit, len(payoff.shares) * (2 if payoff.over_random.variance else 1)
    if not profit.dof > 0:
        return profit
    floor = replace(profit, level=1 - (1 - profit.level) / n_chances).lower
    return Profit(**vars(profit), below=profit.lower - floor, above=max(ceiling - profit.upper, 0.0))


def _in_money(curve: Curve, end: float | None) -> Curve:
    gain = curve.gain if end is None else curve.gain + curve.fraction * (end - curve.gain[-1])
    return replace(curve, name="profit curve", measure="Profit per head", gain=gain)
