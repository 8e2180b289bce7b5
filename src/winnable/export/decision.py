"""The decision rule as SQL: each row's action and expected net gain, as `target` gives them.

A limit ties the rows together, so it is met with window functions over the whole table.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from winnable.data.arms import Arms
from winnable.data.columns import label_text
from winnable.data.values import INVISIBLES, SPACES, Rewrite
from winnable.decisions.price_list import Amount, PriceList
from winnable.decisions.prices import CURRENCY_DECIMALS, as_typed
from winnable.decisions.rationing import (
    BRANCHES,
    COST_NUDGE,
    FILLS,
    LOWEST_LEVEL,
    RETURN_SCALE,
    ROUNDS,
    SLACK,
    Ration,
)
from winnable.decisions.rule import ACTION, NET_GAIN, Rule
from winnable.decisions.shrinkage import Shrinkage
from winnable.errors import InputError, warn
from winnable.export.arithmetic import write_outputs
from winnable.export.query import Query
from winnable.export.reading import read_label, read_number

# Below the rank of any upgrade.
_NO_UPGRADE = -1e15
# As `target` reads an id, which a column of fixed width pads with spaces.
_TRIMMING = Rewrite(f"^[{SPACES}{INVISIBLES}]+|[{SPACES}{INVISIBLES}]+$")


@dataclass(frozen=True)
class _Offer:
    """A treatment, by its arm's code. `price` is its cost if that is the same in every row. The others are SQL."""

    code: int
    price: float | None
    net_gain: str
    cost: str
    capped: tuple[str, ...]  # the expected rise in each guardrail that has a cap
    gain: str  # what rows choose by
    use: str = "0"  # of the limit


def write_decision(
    query: Query, scores: list[str], arms: Arms, rule: Rule, prices: PriceList, id_column: str | None
) -> dict[str, str]:
    """`scores` has the model's uplift for each treatment."""
    offers = _write_offers(query, scores, rule, prices.for_arms(arms))
    choice, rations = _Choice(query, offers), rule.rations([offer.price for offer in offers])
    if len(rations) > 1:
        raise InputError(
            "These limits pull against each other, which takes a solver that SQL lacks. Give one of them: "
            "[[budget=|--budget]], or one cap. Or use winnable target, which can read and write a database's tables."
        )
    if rations and choice.needs_search(rations[0]) and not query.dialect.finds_shadow_price:
        raise InputError(
            "With several treatments, a budget with unequal costs or a guardrail's cap needs a query that is too deep "
            f"for {query.dialect.name}. Limit the list with [[max_contacts=|--max-contacts]] instead, or use winnable "
            "target, which can read and write a database's tables."
        )
    if rations and id_column is None:
        warn(
            "Among rows that tie at the limit, the engine will choose. To get the same rows every time, and those that "
            "winnable target chooses, give both a column that differs in every row as [[id_column=|--id]]."
        )
    arm = query.let(choice.share_out(rations[0], id_column) if rations else choice.best())
    labels = [query.dialect.string(label_text(label)) for label in arms.labels]
    actions = " ".join(f"WHEN {offer.code} THEN {labels[offer.code]}" for offer in offers)
    return {ACTION: f"CASE {arm} {actions} ELSE {labels[0]} END", NET_GAIN: choice.of(arm, "net_gain")}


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
        given = prices.cost[label]
        price = None if isinstance(given, str) else float(as_typed(np.array(given)))
        cost = _as_typed(query, _amount(query, given, "cost")) if price is None else number(price)
        net_gain, capped = f"({uplift}) * {value}", []
        for guardrail, own in zip(rule.guardrails, side_scores, strict=True):
            effect = _shrunk(query, own[position], guardrail.shrinkage, position)
            net_gain += f" - ({number(guardrail.cost)}) * {effect}"
            capped += [] if guardrail.cap is None else [query.let(f"greatest({effect}, {number(0)})")]
        net_gain = query.let(f"{net_gain} - {cost}")
        gain = query.let(f"{net_gain} - {number(COST_NUDGE)} * {cost}")
        offers.append(_Offer(position + 1, price, net_gain, cost, tuple(capped), gain))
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


def _as_typed(query: Query, cost: str) -> str:
    """As `prices.as_typed`. Not every engine has single precision, so Veltkamp's splitting rounds to it."""
    number = query.dialect.number
    shift, half = number(10**CURRENCY_DECIMALS), number(0.5)
    typed = query.let(f"floor({cost} * {shift} + {half}) / {shift}")
    spread = query.let(f"{typed} * {number(2**29 + 1)}")
    return query.let(f"CASE WHEN {spread} - ({spread} - {typed}) = {cost} THEN {typed} ELSE {cost} END")


class _Choice:
    """The steps of `decisions.rationing`, under the same names. Most give SQL for a row's arm code.

    Few values are named, since each makes the query a layer deeper, and Spark resolves only so many.
    """

    def __init__(self, query: Query, offers: list[_Offer]) -> None:
        self._query, self._offers, self._let, self._number = query, offers, query.let, query.dialect.number
        self._bound, self._lot = "0", ""

    def of(self, arm: str, figure: str) -> str:
        """One of the fields of the arm's offer."""
        cases = " ".join(f"WHEN {offer.code} THEN {getattr(offer, figure)}" for offer in self._offers)
        return f"CASE {arm} {cases} ELSE {self._number(0)} END"

    def best(self, level: str | None = None) -> str:
        charge = "" if level is None else f" - exp({level}) * {{}}"
        surplus = [self._let(offer.gain + charge.format(offer.use)) for offer in self._offers]
        return self._first_above(surplus, 0, "0")

    def needs_search(self, ration: Ration) -> bool:
        """Whether a row's choice of treatment depends on the limit's shadow price."""
        return ration.counts != "rows" and len(self._offers) > 1

    def share_out(self, ration: Ration, id_column: str | None) -> str:
        number, is_even = self._number, ration.counts == "rows"
        self._bound = self._let(number(ration.units) + " * count(*) OVER ()" * (ration.counts == "rise"))
        self._offers = [self._using(offer, ration) for offer in self._offers]
        if id_column is not None:
            dialect = self._query.dialect
            trimmed = dialect.rewritten(read_label(self._query, id_column), _TRIMMING)
            self._lot = ", " + self._let(dialect.lot.format(trimmed))
        low, step = f"({number(LOWEST_LEVEL)})", -2 * LOWEST_LEVEL
        for _ in range(ROUNDS if self.needs_search(ration) else 0):
            step /= BRANCHES
            tried = [self.best(f"{low} + {number(step * place)}") for place in range(1, BRANCHES)]
            too_low = " + ".join(f"CASE WHEN {self._left(arm)} < 0 THEN 1 ELSE 0 END" for arm in tried)
            low = self._let(f"{low} + {number(step)} * ({too_low})")
        arm = self._move(self.best(f"{low} + {number(step)}"), self.best(low))
        for _ in range(0 if is_even else FILLS):
            arm = self._move(arm, self._best_upgrade(arm))
        return arm

    def _using(self, offer: _Offer, ration: Ration) -> _Offer:
        if ration.counts == "rows":
            use = self._number(offer.code in ration.arms)
        else:
            amount = offer.cost if ration.counts == "cost" else offer.capped[0]
            use = self._let(f"ceil({amount} * {self._number(ration.scale * (1 - SLACK))})")
        gain = self._let(f"CASE WHEN {use} <= {self._bound} THEN {offer.gain} ELSE {self._number(0)} END")
        return replace(offer, gain=gain, use=use)

    def _first_above(self, figures: list[str], least: float, otherwise: str) -> str:
        """The first offer with the highest figure, if that is above `least`."""
        cases = " ".join(f"WHEN {own} THEN {code}" for code, own in enumerate(figures, start=1))
        floor = self._number(least)
        return f"(CASE greatest({floor}, {', '.join(figures)}) WHEN {floor} THEN {otherwise} {cases} END)"

    def _left(self, arm: str) -> str:
        return f"{self._bound} - sum({self.of(arm, 'use')}) OVER ()"

    def _return(self, gain: str, use: str, condition: str = "") -> str:
        rank = f"floor(ln(({gain}) / ({use})) * {self._number(RETURN_SCALE)} + {self._number(0.5)})"
        return self._let(
            f"CASE WHEN {gain} > 0 AND {use} > 0{condition} THEN {rank} ELSE {self._number(_NO_UPGRADE)} END"
        )

    def _move(self, arm: str, wanted: str) -> str:
        arm, wanted = self._let(arm), self._let(wanted)
        gain, use = (f"{self.of(wanted, figure)} - {self.of(arm, figure)}" for figure in ("gain", "use"))
        rank = self._return(gain, use)
        running = self._let(
            f"sum({use}) OVER (ORDER BY {rank} DESC{self._lot} ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)"
        )
        fits = f"{rank} > {self._number(_NO_UPGRADE)} AND {running} <= {self._let(self._left(arm))}"
        return self._let(f"CASE WHEN {fits} THEN {wanted} ELSE {arm} END")

    def _best_upgrade(self, arm: str) -> str:
        ranks = []
        for offer in self._offers:
            gain, use = f"{offer.gain} - {self.of(arm, 'gain')}", f"{offer.use} - {self.of(arm, 'use')}"
            ranks.append(self._return(gain, use, f" AND {use} <= {self._let(self._left(arm))}"))
        return self._first_above(ranks, _NO_UPGRADE, arm)
