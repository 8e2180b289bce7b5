"""What every method of estimating wallets provides, so that one fit, summary and report serve them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from winnable.arrays import Floats
from winnable.backend import Remote
from winnable.storable import storable
from winnable.wallet.latent.fitting import LatentFit
from winnable.wallet.latent.structure import Options
from winnable.wallet.latent.views import Roles
from winnable.wallet.money.anchors import NEARLY, SHARE_DOUBT, Anchors, Level, Unscaled
from winnable.wallet.money.customers import CustomerParts, Customers, MoneyColumns


@dataclass(frozen=True)
class Plan:
    """A wallet model's checked settings."""

    method: str
    roles: Roles
    columns: MoneyColumns
    anchors: Anchors
    splines: tuple[str, ...]
    log: tuple[str, ...]
    shared_noise: float
    options: Options


class Formula(ABC):
    """A fitted method's stored numbers, which turn customers into wallets. With no anchor, wallets are an index."""

    @property
    @abstractmethod
    def direct_coef(self) -> Floats:
        """The slopes of the log wallet on the terms of the basis."""

    @property
    @abstractmethod
    def view_figures(self) -> dict[str, Floats]:
        """Each view's `loading` and `weight`, and any other figure for the summary."""

    @abstractmethod
    def matches(self, latent: LatentFit) -> bool:
        """Whether it has a coefficient for each of these equations' terms, which a damaged file may not."""

    @abstractmethod
    def before_level(self, customers: Customers) -> Unscaled: ...

    @abstractmethod
    def wallets(self, customers: Customers, level: Level) -> Floats:
        """The expected wallet, or a known one."""

    @abstractmethod
    def with_interval(self, customers: Customers, level: Level, coverage: float, widening: float) -> list[Floats]:
        """`wallets`, then the ends of their intervals. `widening` allows for the fitted coefficients."""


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


Fitted = TypeVar("Fitted", bound=Formula)
# Known customers, and what was learned without their wallets.
Fold = tuple[Customers, Fitted, Level]


@dataclass(frozen=True, eq=False)
class Draft(ABC, Generic[Fitted]):
    """All that a method learns from spend alone, before any anchor."""

    plan: Plan
    latent: LatentFit
    notes: tuple[str, ...]

    @abstractmethod
    def anchored(self, customers: CustomerParts, known: Remote[Customers]) -> tuple[Fitted, Level]:
        """Learn from the known wallets, if there are any, and set the level."""

    def calibrated(self, formula: Fitted, folds: Sequence[Fold[Fitted]]) -> Fitted:  # noqa: ARG002
        """With intervals as wide as the misses on held-out known wallets call for, unless `anchored` saw to that."""
        return formula

    @abstractmethod
    def assumptions(self, formula: Fitted, level: Level, customers: Customers, n_known: int) -> list[Assumption]:
        """What the data cannot identify, and how far these customers' wallets move when it is assumed otherwise."""


def compare(setting: str, wallets: Floats, others: Floats, spend: Floats, covered: Floats) -> Alternative:
    """`others` are the wallets under another setting. Customers are ranked by wallet less `spend`."""
    top, other_top = (
        np.argsort(np.nan_to_num(spend) - values, kind="stable")[: max(len(values) // 10, 1)]
        for values in (wallets, others)
    )
    ratio = np.divide(others, wallets, out=np.ones(len(wallets)), where=wallets > 0)
    return Alternative(
        setting,
        total_change=float(others.sum() / wallets.sum() - 1),
        typical_change=float(np.median(np.abs(ratio - 1))),
        top_kept=len(np.intersect1d(top, other_top)) / len(top),
        covered=float(np.mean(covered)),
    )


def level_assumption(anchors: Anchors, level: Level, under: Callable[[str, Level], Alternative]) -> Assumption:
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
    others = (replace(level, value=end) for end in (level.low, level.high))
    return Assumption("level", statement, tuple(map(under, settings, others)))


def proportion_assumption(under: Callable[[str, float], Alternative]) -> Assumption:
    """`under` takes the elasticity of spend to the wallet."""
    statement = (
        "Other things equal, twice the wallet brings twice the spend: our share is the same in large wallets as "
        "in small ones. For a necessity, such as food, it is lower in large ones."
    )
    others = (under(f"twice the wallet brings {2**power:.1f} times the spend", power) for power in (0.6, 0.8, 1.2))
    return Assumption("proportion", statement, tuple(others))
