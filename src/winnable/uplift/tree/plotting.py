"""A fitted tree as a picture. It grows to the right, so that each leaf has a line of its own for its words."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from winnable import plotting
from winnable.errors import InputError
from winnable.limits import MAX_DRAWN_LEAVES
from winnable.uplift.tree.view import ShownNode, TreeView

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FONT_POINTS = 8.5
_LINE_INCHES = 0.16
_CHARACTER_INCHES = 0.072
_GAP_INCHES = 0.4
_CONDITION_WIDTH = 34
_LONGEST_LINE = 60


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
