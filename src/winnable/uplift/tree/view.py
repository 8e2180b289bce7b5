"""A fitted tree as a table, as text and as a picture.

The picture grows to the right, so that each leaf has a line of its own for its words.
"""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from winnable import plotting
from winnable.arrays import Booleans
from winnable.data.arms import Arms
from winnable.data.outcomes import Outcome
from winnable.data.schema import Schema
from winnable.engine.trees import TreeModel
from winnable.errors import InputError, counted
from winnable.limits import MAX_DRAWN_LEAVES
from winnable.uplift.tree.conditions import EVERYONE, describe_bins, describe_path, narrowed
from winnable.uplift.tree.nodes import LEVEL, NodeFigures, Shape

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FONT_POINTS = 8.5
_LINE_INCHES = 0.16
_CHARACTER_INCHES = 0.072
_GAP_INCHES = 0.4
_CONDITION_WIDTH = 34
_LONGEST_LINE = 60


class ShownNode(NamedTuple):
    number: int  # in the model
    parent: int  # a position among the shown nodes; -1 for the root
    depth: int
    is_leaf: bool
    condition: str
    rule: str


@dataclass(frozen=True, eq=False)
class TreeView:
    model: TreeModel
    figures: NodeFigures
    schema: Schema
    arms: Arms
    outcome: Outcome

    @property
    def shape(self) -> Shape:
        trees = self.model.trees
        return Shape(trees.feature, trees.left, trees.goes_right, self.figures.is_link)

    def nodes(self) -> Iterator[ShownNode]:
        """Depth first, so that each node is followed by all that lies under it."""
        shape, binner = self.shape, self.model.binner
        waiting: list[tuple[int, int, int, str, dict[int, Booleans]]] = [(0, -1, 0, EVERYONE, {})]
        position = 0
        while waiting:
            node, parent, depth, condition, path = waiting.pop()
            rule = describe_path(self.schema, binner, path)
            yield ShownNode(node, parent, depth, shape.is_leaf(node), condition, rule)
            feature = int(shape.feature[node])
            for child, bins in reversed(shape.branches(node).items()):
                below = narrowed(path, feature, bins)
                text = describe_bins(self.schema, binner, feature, below[feature])
                waiting.append((child, position, depth + 1, text, below))
            position += 1

    def outputs(self) -> dict[int, tuple[str, ...]]:
        """The model's outputs that are shown, each with the labels that tell it from the others."""
        treatments, outcome = self.arms.treatments, self.outcome
        names = [(str(label),) if len(treatments) > 1 else () for label in treatments]
        if outcome.kind != "classes":
            return dict(enumerate(names))
        if outcome.positive is not None:
            return dict(enumerate(names, outcome.labels.index(outcome.positive) * len(names)))
        return dict(enumerate((*name, str(label)) for label in outcome.labels for name in names))

    def table(self) -> pd.DataFrame:
        shown = pd.DataFrame(self.nodes())
        index, figures = shown.pop("number").to_numpy(), self.figures
        split_on = np.array(self.schema.names, dtype=object)[self.model.trees.feature[index]]
        columns: dict[str, Any] = {
            "feature": np.where(shown["is_leaf"], None, split_on),
            "gain": figures.gain[index],
            "ratio": figures.ratio[index],
            "rows": figures.rows[index].sum(axis=1),
        }
        if figures.has_control:
            columns |= {f"rows_{label}": figures.rows[index, arm] for arm, label in enumerate(self.arms.labels)}
        outputs = self.outputs()
        for output, labels in outputs.items():
            values = (self.model.trees.value[index, output], *figures.interval[index, output].T)
            names = ("uplift" if figures.has_control else "chance", "lower", "upper")
            columns |= {"_".join((name, *labels)): column for name, column in zip(names, values, strict=True)}
        columns["is_evidence"] = ~np.isnan(figures.interval[index][:, list(outputs)]).any(axis=(1, 2))
        return pd.concat([shown, pd.DataFrame(columns)], axis="columns").rename_axis("node")

    def rules(self) -> str:
        lines = [f"{self.title()}. {self.caveat()}"]
        for node in self.nodes():
            if node.is_leaf:
                lines += ["", node.rule, *(f"    {line}" for line in self.describe_uplift(node.number))]
                lines.append(f"    {counted(int(self.figures.rows[node.number].sum()))}")
                if self.figures.has_control:
                    lines[-1] += f" ({', '.join(self.describe_sizes(node.number))})"
        return "\n".join(lines)

    def title(self) -> str:
        name, positive = self.outcome.name, self.outcome.positive
        subject = name if positive in (None, 1) else f"{name} = {positive!r}"
        return f"Uplift in {subject}" if self.figures.has_control else f"Chance of {subject}"

    def caveat(self) -> str:
        if self.figures.honest:
            return f"Figures and {LEVEL:.0%} intervals are from rows that had no part in shaping the tree."
        return "Not evidence: these figures are from the rows that chose the splits, so differences are overstated."

    def describe_uplift(self, node: int) -> list[str]:
        lines = []
        for output, labels in self.outputs().items():
            lower, upper = self.figures.interval[node, output]
            text = self._number(self.model.trees.value[node, output])
            if not np.isnan(lower):
                text += f" ({self._number(lower)} to {self._number(upper)})"
            elif self.figures.honest:
                text += " (too few rows: not evidence)"
            lines.append(f"{', '.join(labels)}: {text}" if labels else text)
        return lines

    def describe_sizes(self, node: int) -> list[str]:
        sizes = self.figures.rows[node].tolist()
        if not self.figures.has_control:
            return [counted(sum(sizes))]
        names = ["treated"] if len(sizes) == 2 else self.arms.treatments
        return [f"{size:,} {name}" for size, name in zip(sizes, ["control", *names], strict=True)]

    def _number(self, value: float) -> str:
        sign = "+" if self.figures.has_control else ""
        if abs(value) >= 1_000:
            return f"{value:{sign},.0f}"
        return f"{round(value, 4) + 0.0 if self.outcome.is_rate else value:{sign}.3g}"


def draw_tree(view: TreeView, ax: "Axes | None", max_depth: int | None) -> "Axes":
    nodes = _nodes_that_fit(list(view.nodes()), max_depth)
    parents = {node.parent for node in nodes.values()}
    ends = [position for position in nodes if position not in parents]
    texts = {position: _lines(view, node, position in ends) for position, node in nodes.items()}
    widths = np.zeros(max(node.depth for node in nodes.values()) + 1)
    for position, node in nodes.items():
        widths[node.depth] = max(widths[node.depth], _CHARACTER_INCHES * max(map(len, texts[position])))
    x = np.concatenate([[0.0], np.cumsum(widths + _GAP_INCHES)])
    row_height = _LINE_INCHES * (max(map(len, texts.values())) + 1)
    y = _heights(nodes, ends, row_height)
    size = np.array([max(x[-1], 6.4), row_height * len(ends)])
    # Our own figure is made to fit the tree. On the user's axes, the text shrinks to fit instead.
    font = _FONT_POINTS * (1.0 if ax is None else min(1.0, *ax.get_window_extent().size / (size * ax.figure.dpi)))
    ax = _frame(view, ax, *size)
    for position, node in nodes.items():
        if node.parent >= 0:
            elbow = x[node.depth] - _GAP_INCHES / 2
            path = [x[node.depth - 1], elbow, elbow, x[node.depth]], [y[node.parent]] * 2 + [y[position]] * 2
            ax.plot(*path, color=plotting.GREY, linewidth=0.8, zorder=1)
        edge, face = _colours(view, node) if position in ends else (plotting.GREY, "white")
        box = {"boxstyle": "round,pad=0.4", "facecolor": face, "edgecolor": edge, "linewidth": 1.0}
        text = "\n".join(texts[position])
        ax.text(x[node.depth], y[position], text, va="center", fontsize=font, bbox=box, parse_math=False)
    return ax


def _nodes_that_fit(nodes: list[ShownNode], max_depth: int | None) -> dict[int, ShownNode]:
    """Down to `max_depth`, or else to the deepest level that is still legible."""
    depth = np.array([node.depth for node in nodes])
    leaves = np.bincount(depth, [node.is_leaf for node in nodes])
    n_ends = np.bincount(depth) + np.cumsum(leaves) - leaves
    deepest = int(np.sum(n_ends <= MAX_DRAWN_LEAVES)) - 1
    if max_depth is not None and deepest < min(max_depth, depth.max()):
        raise InputError(
            f"To depth {max_depth} the tree has over {MAX_DRAWN_LEAVES} leaves, too many to draw. "
            f"Use max_depth={deepest}, or read nodes() or rules()."
        )
    limit = deepest if max_depth is None else max_depth
    return {position: node for position, node in enumerate(nodes) if node.depth <= limit}


def _lines(view: TreeView, node: ShownNode, is_end: bool) -> list[str]:
    lines = textwrap.wrap(node.condition, _CONDITION_WIDTH, max_lines=3, placeholder=" ...")
    if is_end or node.parent < 0:
        lines += view.describe_uplift(node.number)
        lines += textwrap.wrap(", ".join(view.describe_sizes(node.number)), _LONGEST_LINE)
    if is_end and not node.is_leaf:
        lines.append("(splits further)")
    return [line if len(line) <= _LONGEST_LINE else f"{line[:20]}...{line[-37:]}" for line in lines]


def _heights(nodes: dict[int, ShownNode], ends: list[int], row_height: float) -> dict[int, float]:
    below = {position: [(row + 0.5) * row_height] for row, position in enumerate(ends)}
    heights = {}
    for position in reversed(nodes):
        heights[position] = (min(below[position]) + max(below[position])) / 2
        below.setdefault(nodes[position].parent, []).append(heights[position])
    return heights


def _frame(view: TreeView, ax: "Axes | None", width: float, height: float) -> "Axes":
    is_ours = ax is None
    ax = plotting.prepare_axes(ax, title=view.title())
    if is_ours:
        ax.figure.set_size_inches(width + 0.3, height + 0.9)  # type: ignore[union-attr]
    ax.set(xlim=(-0.1, width), ylim=(height, 0))
    ax.set_axis_off()
    key = "\nBlue: clearly up. Orange: clearly down. Grey: unclear, or mixed."
    note = view.caveat() + key * (view.figures.honest and view.figures.has_control)
    ax.text(0, 0, note, transform=ax.transAxes, va="top", fontsize=7.5, color=plotting.GREY, parse_math=False)
    return ax


def _colours(view: TreeView, node: ShownNode) -> tuple[str, str]:
    lower, upper = view.figures.interval[node.number, list(view.outputs())].T
    rises, falls = bool(np.any(lower > 0)), bool(np.any(upper < 0))
    if rises == falls or not view.figures.has_control:
        return plotting.GREY, "#F2F2F2"
    return (plotting.BLUE, "#DCEDF7") if rises else (plotting.VERMILION, "#FBE6D5")
