"""The uplift report's figures. Labels, which may be long, are left to the page, where they can wrap."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from winnable import plotting
from winnable.decisions.profit import Payoff
from winnable.evaluation.curve import Curve
from winnable.explain.dependence import UpliftAlong
from winnable.limits import MAX_DRAWN_LEAVES
from winnable.report.numbers import amount
from winnable.report.page import figure
from winnable.report.scale import Scale
from winnable.workflows.fit.contest import Contest
from winnable.workflows.fit.doses import DoseResponse
from winnable.workflows.fit.evidence import Effect, Ranking
from winnable.workflows.fit.findings import Description

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DASHES = ("-", "--", "-.", ":")
_LONGEST_LABEL = 26
# More lines than this cannot be told apart.
_MOST_OVERLAID, _OVERLAY_INCHES = 6, (4.8, 3.6)


def curve_chart(ranking: Ranking, scale: Scale) -> str:
    def draw(ax: "Axes") -> None:
        ranking.curve.plot(ax, label="Best scores first", color=plotting.BLUE)
        ax.axhline(0, color=plotting.GREY, linewidth=0.8)
        ax.set(xlabel="Share treated", ylabel=scale.axis(f"{scale.gain} per head"))
        _in_units(ax.yaxis, scale)
        _legend_above(ax, columns=3)

    return figure(draw)


def dose_chart(curve: DoseResponse, effects: Sequence[Effect], name: str, scale: Scale) -> str:
    def draw(ax: "Axes") -> None:
        doses = np.union1d(np.linspace(curve.doses.lowest, curve.doses.highest, 101), curve.doses.levels)
        middle, lower, upper = curve.at(doses)
        ax.fill_between(doses, lower, upper, color=plotting.BLUE, alpha=0.18, linewidth=0)
        ax.plot(doses, middle, color=plotting.BLUE, label="Smooth curve")
        values, errors = np.array([(one.estimate.value, one.estimate.upper - one.estimate.value) for one in effects]).T
        ax.errorbar(
            curve.levels, values, errors, fmt="o", color=plotting.GREY, markersize=4, linewidth=1, label="Each level"
        )
        ax.axhline(0, color=plotting.GREY, linewidth=0.8)
        plotting.prepare_axes(ax, xlabel=_shortened(name), ylabel=scale.axis("effect"))
        _in_units(ax.yaxis, scale)
        _legend_above(ax)

    return figure(draw)


def decile_chart(ranking: Ranking, scale: Scale) -> str:
    def draw(ax: "Axes") -> None:
        assert ranking.calibration is not None
        ranking.calibration.bins.plot(ax)
        ax.axhline(ranking.curve.gain[-1], color=plotting.GREY, linestyle="--", linewidth=1, label="Everyone")
        ax.set(xlabel="Tenth of the rows, best scores first", ylabel=scale.axis(scale.uplift))
        _in_units(ax.yaxis, scale)
        _legend_above(ax)

    return figure(draw)


def calibration_chart(ranking: Ranking, scale: Scale) -> str:
    def draw(ax: "Axes") -> None:
        assert ranking.calibration is not None
        ranking.calibration.plot(ax)
        ax.set(xlabel=scale.axis(f"predicted {scale.uplift}"), ylabel=scale.axis("observed"))
        ax.locator_params(axis="x", nbins=5)
        _in_units(ax.xaxis, scale)
        _in_units(ax.yaxis, scale)
        _legend_above(ax)

    return figure(draw)


def curves_chart(rankings: Sequence[Ranking], scale: Scale) -> str:
    """The best few scores' curves on one pair of axes."""

    def draw(ax: "Axes") -> None:
        best = sorted(rankings, key=lambda ranking: -ranking.curve.area_above_random)
        _overlay(ax, {ranking.score: ranking.curve for ranking in best[:_MOST_OVERLAID]}, scale, scale.gain)
        ax.plot([0, 1], [0, best[0].curve.gain[-1]], color=plotting.GREY, linewidth=1, label="Random targeting")
        _finish_overlay(ax, scale)

    return figure(draw, _OVERLAY_INCHES)


def contest_chart(contest: Contest, scale: Scale, measure: str) -> str:
    def draw(ax: "Axes") -> None:
        payoffs = dict(list(contest.payoffs.items())[:_MOST_OVERLAID])
        _overlay(ax, {name: payoff.curve for name, payoff in payoffs.items()}, scale, measure)
        for index, (name, payoff) in enumerate(payoffs.items()):
            label = None if payoff.curve else _legend_name(name)
            ax.plot(payoff.share, payoff.profit.value, "D", color=plotting.colour(index), label=label, clip_on=False)
        _finish_overlay(ax, scale)

    return figure(draw, _OVERLAY_INCHES)


def profit_chart(payoff: Payoff, likeliest: str, scale: Scale) -> str:
    def draw(ax: "Axes") -> None:
        assert payoff.curve is not None
        payoff.curve.plot(ax, label="By expected profit", color=plotting.BLUE)
        if payoff.buyers is not None:
            table, label = payoff.buyers.to_frame(201), likeliest.capitalize()
            ax.plot(table["fraction"], table["gain"], color=plotting.ORANGE, linestyle="-.", label=label)
        ax.axhline(0, color=plotting.GREY, linewidth=0.8)
        ax.plot(payoff.share, payoff.profit.value, "D", color=plotting.VERMILION, label="The plan", clip_on=False)
        ax.set(xlabel="Share treated", ylabel=scale.axis("profit per head"))
        _in_units(ax.yaxis, scale)
        _legend_above(ax)

    return figure(draw)


def along_chart(along: UpliftAlong, scale: Scale) -> str:
    def draw(ax: "Axes") -> None:
        along.plot(ax)
        ax.set(xlabel=_shortened(along.feature.name), ylabel=scale.axis(f"predicted {scale.uplift}"))
        _in_units(ax.yaxis, scale)

    return figure(draw)


def overlap_chart(shares: pd.DataFrame) -> str:
    def draw(ax: "Axes") -> None:
        plotting.prepare_axes(ax, xlabel="Chance of this treatment rather than the control", ylabel="Share of the arm")
        edges = [*shares["from"], 1.0]
        ax.stairs(shares["treated"], edges, fill=True, color=plotting.BLUE, alpha=0.45, label="Treated")
        ax.stairs(shares["control"], edges, color=plotting.VERMILION, linewidth=2, label="Control")
        ax.set_xlim(0, 1)
        plotting.show_percent(ax.xaxis)
        plotting.show_percent(ax.yaxis)
        _legend_above(ax)

    return figure(draw)


def survival_chart(data: Description) -> str | None:
    if (curves := data.survival) is None:
        return None

    def draw(ax: "Axes") -> None:
        curves.plot(ax, horizon=data.roles.horizon, xlabel=_shortened(str(data.roles.time)))
        for index, line in enumerate(ax.lines[: len(data.arms)]):
            line.set(linestyle=_DASHES[index % len(_DASHES)], label=_shortened(str(line.get_label())))
        _legend_above(ax)

    return figure(draw, (4.8, 3.6 + 0.1 * len(data.arms)))


def tree_chart(tree: Any) -> tuple[str, float]:
    """The drawing, and its width in inches: a tree is scrolled, because shrunk it could not be read."""
    nodes = tree.nodes()
    leaves, lines = int(nodes["is_leaf"].sum()), 3 + 1.5 * len(tree.treatments_)
    inches = (max(6.6, 4.6 + 2.2 * int(nodes["depth"].max())), 1.1 + 0.16 * lines * min(leaves, MAX_DRAWN_LEAVES))

    def draw(ax: "Axes") -> None:
        tree.plot(ax)
        ax.set_title("", loc="left")

    return figure(draw, inches), inches[0]


def _overlay(ax: "Axes", curves: Mapping[str, Curve | None], scale: Scale, measure: str) -> None:
    plotting.prepare_axes(ax, xlabel="Share treated", ylabel=scale.axis(f"{measure} per head"))
    shares = np.linspace(0, 1, 201)
    for index, (name, curve) in enumerate(curves.items()):
        if curve is not None:
            style: dict[str, Any] = {"color": plotting.colour(index), "linestyle": _DASHES[index % len(_DASHES)]}
            ax.plot(shares, np.interp(shares, curve.fraction, curve.gain), label=_legend_name(name), **style)


def _finish_overlay(ax: "Axes", scale: Scale) -> None:
    ax.axhline(0, color=plotting.GREY, linewidth=0.8)
    ax.set_xlim(0, 1)
    plotting.show_percent(ax.xaxis)
    _in_units(ax.yaxis, scale)
    _legend_above(ax)


def _legend_name(name: str) -> str:
    """matplotlib leaves out a label that starts with an underscore."""
    return " " * name.startswith("_") + _shortened(name)


def _in_units(axis: Any, scale: Scale) -> None:
    # Rounding hides the 1e-17 that stands for 0 among ticks.
    step = abs(axis.get_view_interval()[1] - axis.get_view_interval()[0]) * 1e-9

    def label(value: float, _place: int) -> str:
        text = amount(0 if abs(value) < step else value * scale.factor, 5)
        return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text

    axis.set_major_formatter(label)


def _legend_above(ax: "Axes", columns: int = 2) -> None:
    place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.2, "borderpad": 0}
    plotting.add_legend(ax, ncols=columns, fontsize=9, columnspacing=1.0, handlelength=1.6, handletextpad=0.5, **place)


def _shortened(label: str) -> str:
    """Long labels tend to differ at their ends."""
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[:half]}…{label[1 - half :]}"
