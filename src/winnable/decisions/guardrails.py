"""Outcomes that a plan must not raise, such as unsubscribes: each may have a price, or a cap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from winnable.arrays import Label
from winnable.data.columns import find_label
from winnable.decisions.shrinkage import Shrinkage
from winnable.errors import InputError, quoted
from winnable.parameters import check_number
from winnable.storable import require, storable
from winnable.uplift.base import UpliftEstimator

_COST, _CAP = "[[guardrail_cost|--guardrail-cost]]", "[[guardrail_cap|--guardrail-cap]]"


@storable("Guardrail")
@dataclass(frozen=True)
class Guardrail:
    """A model of the treatments' effects on one outcome, and how far its scores are believed.

    `cost` is that of one more of the outcome. `cap` is the most that it may rise by, per head of the whole list.
    """

    name: str
    model: UpliftEstimator
    shrinkage: Shrinkage
    cost: float = 0.0
    cap: float | None = None

    def __post_init__(self) -> None:
        is_sound = isinstance(self.model, UpliftEstimator) and isinstance(self.shrinkage, Shrinkage)
        require(is_sound, "a guardrail is malformed")


@dataclass(frozen=True)
class GuardrailTerms:
    """What the user says of guardrails, by name. The key None stands for the only one that there is."""

    costs: Mapping[Any, float] = field(default_factory=dict)
    caps: Mapping[Any, float] = field(default_factory=dict)

    @classmethod
    def check(cls, costs: Any, caps: Any) -> "GuardrailTerms":
        costs, caps = (
            {} if given is None else given if isinstance(given, Mapping) else {None: given} for given in (costs, caps)
        )
        return cls(
            {name: check_number(_COST, cost) for name, cost in costs.items()},
            {name: check_number(_CAP, cap, 0) for name, cap in caps.items()},
        )

    def __bool__(self) -> bool:
        return bool(self.costs or self.caps)

    def for_names(self, names: Sequence[str]) -> "GuardrailTerms":
        return GuardrailTerms(_by_name(self.costs, names, _COST), _by_name(self.caps, names, _CAP))

    def apply(self, guardrails: Sequence[Guardrail]) -> tuple[Guardrail, ...]:
        """Those that have a price or a cap, with it."""
        own = self.for_names([one.name for one in guardrails])
        priced = (replace(one, cost=own.costs.get(one.name, 0.0), cap=own.caps.get(one.name)) for one in guardrails)
        return tuple(one for one in priced if one.cost or one.cap is not None)


def _by_name(amounts: Mapping[Any, float], names: Sequence[str], option: str) -> dict[Label, float]:
    found = {}
    for name, amount in amounts.items():
        label = names[0] if name is None and len(names) == 1 else None if name is None else find_label(name, names)
        if label is None:
            known = f"Name one of {quoted(names)}, as [[{{column: N}}|COL=N]]" if names else "There is none"
            raise InputError(
                f"{option} is for a column that the fit was given in [[guardrails=|--guardrails]]. {known}."
            )
        found[label] = amount
    return found
