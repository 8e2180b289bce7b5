"""The decision rule as SQL: each row's action and expected net gain, as `target` gives them.

A limit ties the rows together, so it is met with window functions over the whole table.
"""

import math
from dataclasses import dataclass, replace

from winnable.data.arms import Arms
from winnable.data.columns import label_text
from winnable.decisions.price_list import Amount, PriceList
from winnable.decisions.rule import ACTION, NET_GAIN, Rule
from winnable.decisions.shrinkage import Shrinkage
from winnable.errors import InputError
from winnable.export.arithmetic import write_outputs
from winnable.export.query import Query
from winnable.export.reading import read_number

_USE_TARGET = "Or use winnable target, which can read and write a database's tables"
# The search for the budget's shadow price narrows it to one part in 8^6, and the rows left open are then sorted.
_STEPS, _ROUNDS = 8, 6
# An engine adds costs in any order, so a sum that meets the budget as decimals may pass it by this share.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class _Offer:
    """A treatment, by its arm's code. `price` is its cost as the user gave it, and the others are SQL."""

    code: int
    net_gain: str
    cost: str
    price: Amount
    capped: tuple[str, ...]  # the expected rise in each guardrail that has a cap


def write_decision(query: Query, scores: list[str], arms: Arms, rule: Rule, prices: PriceList) -> dict[str, str]:
    """`scores` has the model's uplift for each treatment."""
    offers = _write_offers(query, scores, rule, prices.for_arms(arms))
    arm = query.let(_Choice(query, offers).within_limits(rule))
    labels = [query.dialect.string(label_text(label)) for label in arms.labels]
    actions = " ".join(f"WHEN {offer.code} THEN {labels[offer.code]}" for offer in offers)
    return {ACTION: f"CASE {arm} {actions} ELSE {labels[0]} END", NET_GAIN: _Choice(query, offers).of(arm, "net_gain")}


def _write_offers(query: Query, scores: list[str], rule: Rule, prices: PriceList) -> list[_Offer]:
    """As `Rule.offers`."""
    prices.check_units(rule.outcome, None if isinstance(prices.value, str) else prices.value)
    number, largest = query.dialect.number, rule.outcome.largest_uplift
    side_scores = [write_outputs(query, one.model.schema_, one.model.formula()) for one in rule.guardrails]
    factor = -prices.margin if rule.outcome.minimize else prices.margin
    value, offers = f"({_amount(query, prices.value, 'value')} * {number(factor)})", []
    for position, (label, score) in enumerate(zip(rule.treatments, scores, strict=True)):
        uplift = _shrunk(query, score, rule.shrinkage, position)
        if math.isfinite(largest):
            uplift = f"least(greatest({uplift}, -{number(largest)}), {number(largest)})"
        cost = _amount(query, prices.cost[label], "cost")
        net_gain, capped = f"({uplift}) * {value} - {cost}", []
        for guardrail, own in zip(rule.guardrails, side_scores, strict=True):
            effect = _shrunk(query, own[position], guardrail.shrinkage, position)
            net_gain += f" - ({number(guardrail.cost)}) * {effect}"
            capped += [] if guardrail.cap is None else [query.let(f"greatest({effect}, {number(0)})")]
        offers.append(_Offer(position + 1, query.let(net_gain), cost, prices.cost[label], tuple(capped)))
    return offers


def _shrunk(query: Query, score: str, line: Shrinkage, position: int) -> str:
    centre, slope, effect = (query.dialect.number(part[position]) for part in (line.centres, line.slopes, line.effects))
    return query.let(f"({query.let(score)} - ({centre})) * ({slope}) + ({effect})")


def _amount(query: Query, amount: Amount, role: str) -> str:
    """A blank, or a cost below 0, stops the query."""
    dialect = query.dialect
    if not isinstance(amount, str):
        return dialect.number(amount)
    number = read_number(query, amount)
    is_sound, fault = (f"{number} >= 0", "blank or below 0") if role == "cost" else (f"{number} IS NOT NULL", "blank")
    # The message ends in the row's own value, so that no engine meets the failure while it folds constants.
    message = (
        f"{dialect.string(f'The {role} ({amount!r}) is {fault}. ')} || coalesce(CAST({number} AS {dialect.text}), '')"
    )
    failure = f"CAST({dialect.failure.format(message)} AS {dialect.double})"
    return query.let(f"CASE WHEN {is_sound} THEN {number} ELSE {failure} END")


class _Choice:
    """Each method gives SQL for a row's arm code, with 0 for no treatment."""

    def __init__(self, query: Query, offers: list[_Offer]) -> None:
        # Of two treatments that gain the same, the cheaper is taken.
        self._offers = sorted(offers, key=lambda offer: math.inf if isinstance(offer.price, str) else offer.price)
        self._let, self._number = query.let, query.dialect.number

    def of(self, arm: str, figure: str) -> str:
        """The `net_gain` or the `cost` of the arm."""
        cases = " ".join(f"WHEN {offer.code} THEN {getattr(offer, figure)}" for offer in self._offers)
        return self._let(f"CASE {arm} {cases} ELSE {self._number(0)} END")

    def within_limits(self, rule: Rule) -> str:
        limits, paid = rule.limits, [offer for offer in self._offers if offer.price != 0]
        caps = [({rule.treatments.index(label) + 1}, cap) for label, cap in limits.caps.items()]
        if limits.max_contacts is not None:
            caps.append(({offer.code for offer in self._offers}, limits.max_contacts))
        budget, prices = limits.budget if paid else None, {offer.price for offer in paid}
        if budget is not None and len(prices) == 1 and not isinstance(price := prices.pop(), str):
            caps.append(({offer.code for offer in paid}, math.floor(budget / price * (1 + _ROUNDING))))
            budget = None
        rises = [guardrail.cap for guardrail in rule.guardrails if guardrail.cap is not None]
        if len({frozenset(codes) for codes, _ in caps}) + (budget is not None) + len(rises) > 1:
            raise InputError(
                "These limits pull against each other, which takes a solver that SQL lacks. Give one of them: "
                f"[[budget=|--budget]], or one cap. {_USE_TARGET}."
            )
        if caps:
            return self._within_cap(caps[0][0], min(cap for _, cap in caps))
        if rises:
            # A cap on a guardrail is a budget, to which each row brings its share and which the rises spend.
            self._offers = [replace(offer, cost=offer.capped[0]) for offer in self._offers]
            return self._within_budget(self._let(f"{self._number(rises[0])} * count(*) OVER ()"))
        return self._best(self._offers) if budget is None else self._within_budget(self._number(budget))

    def _best(self, offers: list[_Offer], thrift: str | None = None) -> str:
        """With `thrift`, from 0 to 1, a unit of budget is charged thrift / (1 - thrift): its shadow price."""
        if not offers:
            return "0"
        surplus = [
            offer.net_gain
            if thrift is None
            else self._let(f"(1 - {thrift}) * {offer.net_gain} - {thrift} * {offer.cost}")
            for offer in offers
        ]
        top = surplus[0] if len(offers) == 1 else self._let(f"greatest({', '.join(surplus)})")
        cases = " ".join(f"WHEN {own} >= {top} THEN {offer.code}" for own, offer in zip(surplus, offers, strict=True))
        return self._let(f"CASE WHEN {top} <= 0 THEN 0 {cases} END")

    def _within_cap(self, codes: set[int], cap: int) -> str:
        """The capped treatments go to the rows where they add most to the best of the others."""
        capped, free = (
            self._best([one for one in self._offers if (one.code in codes) == side]) for side in (True, False)
        )
        added = self._let(f"{self.of(capped, 'net_gain')} - {self.of(free, 'net_gain')}")
        rank = self._let(f"row_number() OVER (ORDER BY {added} DESC)")
        return f"CASE WHEN {added} > 0 AND {rank} <= {cap} THEN {capped} ELSE {free} END"

    def _within_budget(self, budget: str) -> str:
        """Find two close shadow prices that spend too much and too little, and fill the budget between their plans."""
        bound, low, step = f"{budget} * {self._number(1 + _ROUNDING)}", self._number(0), 1.0

        def spend(arm: str) -> str:
            return self._let(f"sum({self.of(arm, 'cost')}) OVER ()")

        for _ in range(_ROUNDS if len(self._offers) > 1 else 0):
            step /= _STEPS
            tried = [self._best(self._offers, f"({low} + {self._number(step * place)})") for place in range(1, _STEPS)]
            too_low = " + ".join(f"CASE WHEN {spend(arm)} > {bound} THEN 1 ELSE 0 END" for arm in tried)
            low = self._let(f"{low} + {self._number(step)} * ({too_low})")
        over, under = (self._best(self._offers, thrift) for thrift in (low, f"({low} + {self._number(step)})"))
        gain, cost = (self._let(f"{self.of(over, part)} - {self.of(under, part)}") for part in ("net_gain", "cost"))
        order = self._let(f"CASE WHEN {gain} > 0 THEN {cost} / {gain} ELSE {self._number(0)} END")
        running = self._let(f"sum({cost}) OVER (ORDER BY {order} ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)")
        return f"CASE WHEN {spend(under)} + {running} <= {bound} THEN {over} ELSE {under} END"
