"""The options that give values and costs, which `fit` and `target` share."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from winnable.cli.options import option
from winnable.errors import InputError

if TYPE_CHECKING:
    from winnable.decisions.price_list import PriceList

_MONEY = "Values and costs"
Repeated = list[str] | None
_Cost = tuple[str | None, float | str]


@dataclass(frozen=True)
class PriceOptions:
    value: Annotated[float | None, option("N", "The worth of one success, or of one harm avoided.", _MONEY)] = None
    value_column: Annotated[str | None, option("COL", "The same for each row, such as headroom.", _MONEY)] = None
    margin: Annotated[float | None, option("SHARE", "The part of the value that you keep, such as 0.1.", _MONEY)] = None
    cost: Annotated[Repeated, option("[ARM=]N", "The cost of treating a row. Repeat it for each arm.", _MONEY)] = None
    cost_column: Annotated[Repeated, option("[ARM=]COL", "The same for each row.", _MONEY)] = None
    conversion_cost: Annotated[Repeated, option("[ARM=]N", "Paid only on a success, as a coupon is.", _MONEY)] = None

    def price_list(self, columns: Collection[str]) -> "PriceList | None":
        from winnable.decisions.price_list import PriceList

        if self.value is not None and self.value_column is not None:
            raise InputError("Give --value or --value-column, not both. To keep a part of a column, use --margin.")
        named = [(None, text) if text in columns else _split(text) for text in self.cost_column or ()]
        cost = _by_arm([*_numbers(self.cost, "--cost"), *named])
        on_conversion = _by_arm(list(_numbers(self.conversion_cost, "--conversion-cost")))
        return PriceList.check(self.value_column or self.value, cost, on_conversion, self.margin)


def _split(text: str) -> tuple[str | None, str]:
    arm, equals, amount = text.rpartition("=")
    return arm.strip() if equals else None, amount.strip()


def _numbers(texts: Repeated, name: str) -> Iterator[_Cost]:
    for text in texts or ():
        arm, amount = _split(text)
        try:
            yield arm, float(amount)
        except ValueError:
            raise InputError(f"{name} is {text!r}. Give a number, such as 0.25, or an arm's, as ARM=0.25.") from None


def _by_arm(costs: list[_Cost]) -> dict[str | None, float | str]:
    arms = [arm for arm, _ in costs]
    if twice := [arm for arm in arms if arms.count(arm) > 1]:
        whom = "every treatment" if twice[0] is None else repr(twice[0])
        raise InputError(f"There are two costs for {whom}. Give each treatment one, as ARM=N.")
    return dict(costs)
