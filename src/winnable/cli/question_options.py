"""The options that ask `fit` further questions, and those that price or cap a guardrail, which `target` shares."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from winnable.cli.options import flag, option, split_names
from winnable.cli.price_options import MONEY, Repeated, amounts_by_name

if TYPE_CHECKING:
    from winnable.decisions.guardrails import GuardrailTerms

_MORE = "Further questions"


@dataclass(frozen=True)
class QuestionOptions:
    received: Annotated[str | None, option("COL", "Who really got the treatment: gives the effect on them.", _MORE)] = (
        None
    )
    guardrails: Annotated[Repeated, option("A,B", "Other outcomes that must not get worse.", _MORE)] = None
    subgroups: Annotated[Repeated, option("A,B", "Columns whose groups were named in advance.", _MORE)] = None
    by_risk: Annotated[bool, flag("--by-risk", "The effect by baseline risk, absolute and relative.", _MORE)] = False
    projection: Annotated[Repeated, option("A,B", "The effect as a straight line in these columns.", _MORE)] = None
    compare_arms: Annotated[bool, flag("--compare-arms", "Every arm against every other.", _MORE)] = False
    sensitivity: Annotated[bool, flag("--sensitivity", "How strong a hidden confounder would have to be.", _MORE)] = (
        False
    )

    def roles(self, columns: Collection[str]) -> dict[str, Any]:
        lists = ("guardrails", "subgroups", "projection")
        return asdict(self) | {name: split_names(getattr(self, name), columns) for name in lists}


@dataclass(frozen=True)
class GuardrailOptions:
    guardrail_cost: Annotated[Repeated, option("[COL=]N", "The cost of one more of a guardrail.", MONEY)] = None
    guardrail_cap: Annotated[
        Repeated, option("[COL=]N", "The most that a guardrail may rise by, per head of the whole list.", MONEY)
    ] = None

    def terms(self) -> "GuardrailTerms":
        from winnable.decisions.guardrails import GuardrailTerms

        costs = amounts_by_name(self.guardrail_cost, "--guardrail-cost")
        return GuardrailTerms.check(costs, amounts_by_name(self.guardrail_cap, "--guardrail-cap"))
