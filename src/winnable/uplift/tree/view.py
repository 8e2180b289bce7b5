"""A fitted tree as a table and as text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from winnable.arrays import Booleans
from winnable.data.arms import Arms
from winnable.data.outcomes import Outcome
from winnable.data.schema import Schema
from winnable.engine.trees import TreeModel
from winnable.errors import counted
from winnable.uplift.tree.conditions import EVERYONE, describe_bins, describe_path, narrowed
from winnable.uplift.tree.estimates import LEVEL, NodeFigures
from winnable.uplift.tree.structure import Shape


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
