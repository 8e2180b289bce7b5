"""What a fitted wallet model found, as tables and as text."""

import textwrap
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from winnable.arrays import Floats
from winnable.errors import counted
from winnable.storable import storable
from winnable.wallet.latent.anova import Anova
from winnable.wallet.latent.structure import IDENTIFYING_ROWS
from winnable.wallet.money.anchors import Anchor
from winnable.wallet.money.method import Assumption


@storable("Totals")
@dataclass(frozen=True)
class Totals:
    """Over the fitted rows. `share` leaves out rows with blank spend, and `headroom` counts their whole wallet."""

    wallet: float
    spend: float
    share: float
    headroom: float
    rows_at_floor: int


@storable("KnownWalletCheck")
@dataclass(frozen=True)
class KnownWalletCheck:
    """Buyers' known wallets, each estimated without its own fold, by the model and by spend over the average share.

    If r is estimate / wallet, a typical error is the median of |r - 1|, a log error the root mean square of log r.
    `ratio_lower` and `ratio_upper` are a 95% interval for the model's log error over the other's.
    """

    rows: int
    typical_error: float
    typical_error_by_share: float
    log_error: float
    log_error_by_share: float
    ratio_lower: float
    ratio_upper: float

    @classmethod
    def of(cls, wallet: Floats, by_model: Floats, by_share: Floats) -> "KnownWalletCheck":
        ratios = np.array([by_model, by_share]) / wallet
        squares = np.log(ratios) ** 2 + 1e-12
        means = squares.mean(axis=1)
        # The delta method, on the log of the ratio.
        error = np.std(squares[0] / means[0] - squares[1] / means[1], ddof=1) / np.sqrt(len(wallet)) / 2
        ends = np.sqrt(means[0] / means[1]) * np.exp(np.array([-1, 1]) * stdtrit(len(wallet) - 1, 0.975) * error)
        figures = np.concatenate([np.median(np.abs(ratios - 1), axis=1), np.sqrt(means), ends])
        return cls(len(wallet), *figures.tolist())

    @property
    def verdict(self) -> str:
        if self.ratio_upper < 1:
            return "The model is better"
        return "The model is worse" if self.ratio_lower > 1 else "No clear difference"

    def __str__(self) -> str:
        return (
            f"On {counted(self.rows, 'known wallet')}, each held out in turn, a typical estimate is "
            f"{self.typical_error:.0%} off, against {self.typical_error_by_share:.0%} for spend divided by the average "
            f"share. {self.verdict}: in logs, the model's error is {self.log_error / self.log_error_by_share:.2f} "
            f"times the other's (95% interval {self.ratio_lower:.2f} to {self.ratio_upper:.2f})."
        )


@dataclass(frozen=True, eq=False, repr=False)
class WalletSummary:
    """`totals` is None without an anchor. `views` has a row a spend column, and `drivers` a row a fitted slope."""

    rows: int
    rows_fitted: int
    anchor: Anchor
    totals: Totals | None
    views: pd.DataFrame
    drivers: pd.DataFrame
    assumptions: tuple[Assumption, ...]
    anova: Anova
    converged: bool
    notes: tuple[str, ...]
    method: str
    known_wallet_check: KnownWalletCheck | None

    @property
    def sensitivity(self) -> pd.DataFrame:
        """A row for each other setting of each assumption."""
        return pd.DataFrame(
            [{"assumption": one.name, **asdict(other)} for one in self.assumptions for other in one.alternatives]
        )

    @property
    def headline(self) -> str:
        if self.totals is None:
            return f"A wallet index for {counted(self.rows, 'customer')}. Without an anchor there is no money figure."
        totals = self.totals
        return (
            f"The wallets of {counted(self.rows, 'customer')} come to {amount(totals.wallet)}. They spend "
            f"{amount(totals.spend)} with us, a share of {totals.share:.1%}, which leaves {amount(totals.headroom)}"
            " of headroom."
        )

    @property
    def on_intervals(self) -> str:
        """What the intervals leave out."""
        least = min(other.covered for one in self.assumptions for other in one.alternatives)
        if self.method == "purchases":
            level = (
                "They take the level as given" if self.anchor != "known_wallets" else "The known wallets set the level"
            )
            measured = ", and held-out known wallets have set their width" * (self.known_wallet_check is not None)
            return (
                "The 95% intervals allow for chance in what customers buy, and for doubt about how much of the "
                f"variation in spend is wallet{measured}. {level}. Under the least favourable of the other assumptions "
                f"in the summary, they would hold {least:.0%} of wallets."
            )
        return (
            "The 95% intervals allow for noise, but not for a wrong assumption: of the level, of how much of the "
            "variation in spend is wallet, or of spend being in proportion to the wallet. Under other plausible "
            f"assumptions they would hold as few as {least:.0%} of wallets. The known wallets of {IDENTIFYING_ROWS} or "
            "more typical customers set their width by how far estimates really miss."
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as JSON takes them. A figure that does not exist is None."""
        plain: dict[str, Any] = {"rows": self.rows, "rows_fitted": self.rows_fitted, "anchor": self.anchor}
        plain["method"] = self.method
        if self.totals is not None:
            plain |= {
                "total_wallet": self.totals.wallet,
                "total_spend": self.totals.spend,
                "total_headroom": self.totals.headroom,
                "share": self.totals.share,
                "rows_at_floor": self.totals.rows_at_floor,
            }
        p_value = None if np.isnan(self.anova.p_value) else self.anova.p_value
        return plain | {
            "views": _records(self.views.reset_index()),
            "drivers": _records(self.drivers),
            "assumptions": [asdict(assumption) for assumption in self.assumptions],
            "on_intervals": self.on_intervals,
            "anova": {"table": _records(self.anova.table), "p_value": p_value, "verdict": self.anova.verdict},
            "known_wallet_check": self.known_wallet_check and asdict(self.known_wallet_check),
            "converged": self.converged,
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        lines = [_wrapped(self.headline), "", _wrapped(self.on_intervals), ""]
        if self.known_wallet_check is not None:
            lines += [_wrapped(str(self.known_wallet_check)), ""]
        lines.append("Assumptions")
        for assumption in self.assumptions:
            lines.append(_wrapped(f"{assumption.name}: {assumption.statement}", "- "))
            for other in assumption.alternatives:
                total = "" if self.totals is None else f"total {other.total_change:+.0%}, "
                moves = f"{total}a typical customer moves {other.typical_change:.0%}"
                holds = f"{other.top_kept:.0%} of the top tenth stay, intervals hold {other.covered:.0%}"
                lines.append(f"    {other.setting}: {moves}, {holds}")
        for title, table in (("Views", self.views.reset_index()), ("Drivers, on the log scale", self.drivers)):
            if len(table):
                lines += ["", title, table.to_string(index=False, float_format="{:.3g}".format)]
        lines += ["", "ANOVA", _wrapped(self.anova.verdict)]
        if self.notes:
            lines += ["", "Notes", *(_wrapped(note, "- ") for note in self.notes)]
        return "\n".join(lines)


def amount(value: float) -> str:
    """Money, in whatever currency the table has."""
    return f"{value:,.0f}" if abs(value) >= 100 or value == 0 else f"{value:.3g}"


def _wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(text, 110, initial_indent=bullet, subsequent_indent=" " * len(bullet))


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))
