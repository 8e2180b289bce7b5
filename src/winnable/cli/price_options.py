"""The options that give values, costs and limits, which `fit`, `evaluate`, `target` and `export` share."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from winnable.cli.options import flag, option
from winnable.errors import InputError

if TYPE_CHECKING:
    from winnable.decisions.constraints import Limits
    from winnable.decisions.price_list import PriceList

MONEY, _REPORT = "Values, costs and limits", "The report"
Repeated = list[str] | None
TrustScores = Annotated[bool, flag("--trust-scores", "Use the scores as they are, without shrinking them.", MONEY)]
TiesId = Annotated[str | None, option("COL", "Settles ties at a limit alike in target and export.", MONEY)]
OfferedDoses = Annotated[Repeated, option("A,B", "With doses: the amounts to choose from.", MONEY)]
_Cost = tuple[str | None, float | str]


@dataclass(frozen=True)
class PriceOptions:
    value: Annotated[float | None, option("N", "The worth of one success, or of one harm avoided.", MONEY)] = None
    value_column: Annotated[str | None, option("COL", "The same for each row, such as headroom.", MONEY)] = None
    margin: Annotated[float | None, option("SHARE", "The part of the value that you keep, such as 0.1.", MONEY)] = None
    cost: Annotated[Repeated, option("[ARM=]N", "The cost of treating a row. Repeat it for each arm.", MONEY)] = None
    cost_column: Annotated[Repeated, option("[ARM=]COL", "The same for each row.", MONEY)] = None
    conversion_cost: Annotated[Repeated, option("[ARM=]N", "Paid only on a success, as a coupon is.", MONEY)] = None
    cost_per_dose: Annotated[float | None, option("N", "With doses: the cost of each unit of one.", MONEY)] = None
    conversion_cost_per_dose: Annotated[
        float | None, option("N", "The same, paid only on a success, as a discount is.", MONEY)
    ] = None
    value_per_unit: Annotated[
        bool, flag("--value-per-unit", "The value really is for each unit of an outcome that is an amount.", MONEY)
    ] = False

    def price_list(self, columns: Collection[str]) -> "PriceList | None":
        from winnable.decisions.price_list import PriceList

        if self.value is not None and self.value_column is not None:
            raise InputError("Give --value or --value-column, not both. To keep a part of a column, use --margin.")
        named = [(None, text) if text in columns else _split(text) for text in self.cost_column or ()]
        cost = _by_arm([*_numbers(self.cost, "--cost"), *named])
        on_conversion = _by_arm(list(_numbers(self.conversion_cost, "--conversion-cost")))
        return PriceList.check(
            self.value_column or self.value,
            cost,
            on_conversion,
            self.margin,
            self.value_per_unit,
            self.cost_per_dose,
            self.conversion_cost_per_dose,
        )


@dataclass(frozen=True)
class LimitOptions:
    budget: Annotated[float | None, option("N", "The most that may be spent.", MONEY)] = None
    max_contacts: Annotated[
        Repeated, option("[ARM=]N", "The most rows that may be treated, in all or with one treatment.", MONEY)
    ] = None

    def limits(self) -> "Limits":
        from winnable.decisions.constraints import Limits

        return Limits.check(self.budget, self.caps())

    def caps(self) -> dict:
        return _by_arm(list(_numbers(self.max_contacts, "--max-contacts", int)), "caps")


@dataclass(frozen=True)
class ReportOptions:
    """What `fit` and `evaluate` need beyond `target`'s options, to test a plan and to put it into words."""

    list_rows: Annotated[
        int | None, option("N", "The length of the list that the limits are for. By default, this table's.", MONEY)
    ] = None
    date: Annotated[str | None, option("COL", "When each row was treated. The latest period is tested.", _REPORT)] = (
        None
    )
    title: Annotated[str | None, option("TEXT", "The report's heading.", _REPORT)] = None
    currency: Annotated[str | None, option("SIGN", "Such as £ or EUR, to go with amounts of money.", _REPORT)] = None
    people: Annotated[str | None, option("NOUN", "What to call the rows, such as patients or voters.", _REPORT)] = None


def priced_roles(prices: PriceOptions, limits: LimitOptions, report: ReportOptions, columns: Collection[str]) -> dict:
    """The fields of `Roles` that these options give."""
    return {"prices": prices.price_list(columns), "limits": limits.limits(), **vars(report)}


def amounts_by_name(texts: Repeated, name: str) -> dict[str | None, float | str]:
    return _by_arm(list(_numbers(texts, name)), f"values of {name}")


def _split(text: str) -> tuple[str | None, str]:
    arm, equals, amount = text.rpartition("=")
    return arm.strip() if equals else None, amount.strip()


def _numbers(texts: Repeated, name: str, kind: Callable[[str], float] = float) -> Iterator[_Cost]:
    for text in texts or ():
        arm, amount = _split(text)
        try:
            yield arm, kind(amount)
        except ValueError:
            what, example = ("whole number", 2000) if kind is int else ("number", 0.25)
            raise InputError(
                f"{name} is {text!r}. Give a {what}, such as {example}, or an arm's, as ARM={example}."
            ) from None


def _by_arm(costs: list[_Cost], what: str = "costs") -> dict[str | None, float | str]:
    arms = [arm for arm, _ in costs]
    if twice := [arm for arm in arms if arms.count(arm) > 1]:
        whom = "every treatment" if twice[0] is None else repr(twice[0])
        raise InputError(f"There are two {what} for {whom}. Give each treatment one, as ARM=N.")
    return dict(costs)
