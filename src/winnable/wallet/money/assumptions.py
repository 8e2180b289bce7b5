"""What the data cannot identify, and how far the answer moves when it is assumed otherwise."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from winnable.arrays import Floats
from winnable.storable import storable
from winnable.wallet.money.anchors import SHARE_DOUBT, Anchors
from winnable.wallet.money.gaussian import Customers, LogWallets, Split, log_margin, wallets
from winnable.wallet.money.level import NEARLY, Level


@storable("Alternative")
@dataclass(frozen=True)
class Alternative:
    """`typical_change` is the median customer's, and `top_kept` the share of the top tenth who stay in it.

    `covered` is the share of wallets that the 95% intervals, as they stand, would hold if this were the truth.
    """

    setting: str
    total_change: float
    typical_change: float
    top_kept: float
    covered: float


@storable("Assumption")
@dataclass(frozen=True)
class Assumption:
    name: str
    statement: str
    alternatives: tuple[Alternative, ...] = ()


class Sensitivity:
    """Compares the wallets of some customers with those that other assumptions would give them."""

    def __init__(self, split: Split, level: Level, anchors: Anchors, customers: Customers, widening: float) -> None:
        self._split, self._level, self._anchors, self._customers = split, level, anchors, customers
        self._logs = split.log_wallets(customers.sample)
        self._wallets = wallets(self._logs, level, customers)
        self._margin = log_margin(self._logs, level, 0.95, widening)

    def of_level(self) -> Assumption:
        level, anchors = self._level, self._anchors
        if anchors.average_share is not None:
            share = anchors.average_share
            statement = f"Our average share is {share:.1%}, as given. The data cannot check it."
            settings = [f"average share {min(share * factor, 1):.1%}" for factor in (SHARE_DOUBT, 1 / SHARE_DOUBT)]
        elif level.anchor == "known_wallets":
            statement = f"The customers with a known wallet ({anchors.known_wallet!r}) are like the others."
            settings = ["two standard errors lower", "two standard errors higher"]
        elif level.anchor == "upper_bound":
            statement = (
                f"The level is assumed: it is the one that puts most wallets between spend and {anchors.upper_bound!r}."
                " That can be several times off the truth. A known average share is a far better anchor."
            )
            settings = [f"{end} level that orders {NEARLY:.0%} as many rows" for end in ("lowest", "highest")]
        else:
            return Assumption(
                "level",
                "There is no anchor, so the result is an index (the average customer is 1) and not money. "
                "An average share, some known wallets or an upper bound would give money.",
            )
        others = ((self._logs, replace(level, value=end)) for end in (level.low, level.high))
        return Assumption("level", statement, tuple(map(self._compare, settings, others)))

    def of_split(self, *, measured: bool) -> Assumption:
        part = self._split.wallet_part
        source = "as the known wallets suggest" if measured else "which spend alone cannot check"
        if self._split.has_one_view:
            name, others = "variance split", [0.25, 0.5, 0.75]
            statement = f"{part:.0%} of the unexplained variation in spend is wallet, and the rest is our share"
        else:
            name, others = "shared noise", [0.5, 0.75, 1.0]
            statement = f"{part:.0%} of what the views have in common is wallet, and {1 - part:.0%} is our share"
        alternatives = [
            self._compare(f"{other:.0%} is wallet", self._under(self._split.with_wallet_part(other)))
            for other in others
            if abs(other - part) > 0.05
        ]
        return Assumption(name, f"{statement}, {source}.", tuple(alternatives))

    def of_scale(self) -> Assumption:
        alternatives = [
            self._compare(
                f"twice the wallet brings {2**power:.1f} times the spend", self._under(self._stretched(power))
            )
            for power in (0.6, 0.8, 1.2)
        ]
        statement = (
            "Other things equal, twice the wallet brings twice the spend: our share is the same in large wallets as "
            "in small ones. For a necessity, such as food, it is lower in large ones."
        )
        return Assumption("proportion", statement, tuple(alternatives))

    def _stretched(self, power: float) -> Split:
        return replace(self._split, parameters=self._split.parameters.stretched(1 / power))

    def _under(self, split: Split) -> tuple[LogWallets, Level]:
        """The log wallets under another split, with the level set again as the anchor would set it."""
        logs, customers, level = split.log_wallets(self._customers.sample), self._customers, self._level
        if level.anchor == "average_share":
            # These may be a sample of the customers, so their own total stands in for the share.
            has_spend = ~np.isnan(customers.spend)
            share = customers.spend.sum(where=has_spend) / self._wallets.sum(where=has_spend)
            return logs, replace(self._anchors, average_share=share).level(logs, customers)
        moved = self._anchors.level(logs, customers).value - self._anchors.level(self._logs, customers).value
        return logs, replace(level, value=level.value + moved)

    def _compare(self, setting: str, truth: tuple[LogWallets, Level]) -> Alternative:
        logs, level = truth
        others, spread = wallets(logs, level, self._customers), np.sqrt(logs.variance + level.variance)
        off = self._logs.mean + self._level.value - logs.mean - level.value
        top, other_top = (self._top_tenth(values) for values in (self._wallets, others))
        return Alternative(
            setting,
            total_change=float(others.sum() / self._wallets.sum() - 1),
            typical_change=float(np.median(np.abs(others / self._wallets - 1))),
            top_kept=len(np.intersect1d(top, other_top)) / len(top),
            covered=float(np.mean(ndtr((off + self._margin) / spread) - ndtr((off - self._margin) / spread))),
        )

    def _top_tenth(self, values: Floats) -> np.ndarray:
        headroom = values if self._level.anchor == "none" else values - np.nan_to_num(self._customers.spend)
        return np.argsort(-headroom, kind="stable")[: max(len(values) // 10, 1)]
