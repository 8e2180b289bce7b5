"""The list that `target` makes: its random control, its totals, and its columns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from winnable.arrays import Booleans, Floats, Integers
from winnable.backend import LOCAL
from winnable.data.arms import Arms
from winnable.data.values import label_text
from winnable.decisions.rule import ACTION, NET_GAIN, PLANNED, RANDOMIZED, Actions
from winnable.io import Destination, TableSource, Written
from winnable.workflows.batches import Added, write_with_columns


@dataclass(frozen=True, eq=False)
class TargetList:
    """`planned` holds arm codes. `cost` and `net_gain` are as expected, and 0 for rows that are not treated."""

    arms: Arms
    planned: Integers
    held_out: Booleans
    cost: Floats
    net_gain: Floats

    @property
    def action(self) -> Integers:
        return np.where(self.held_out, 0, self.planned)

    def totals(self) -> pd.DataFrame:
        """A row an arm, control first. Rows held out count under the control, and beside their planned arm."""
        action, n_arms = self.action, len(self.arms)
        sums = {"rows": None, "cost": self.cost, "net_gain": self.net_gain}
        table = {name: np.bincount(action, values, n_arms) for name, values in sums.items()}
        table["held_out"] = np.bincount(self.planned[self.held_out], minlength=n_arms)
        return pd.DataFrame(table, index=pd.Index(self.arms.labels, dtype=object))


def draw_holdout(arms: Arms, actions: Actions, share: float | None, rng: np.random.Generator) -> TargetList:
    """Leave `share` of those chosen for each treatment untreated."""
    held_out = np.zeros(len(actions.arm), dtype=bool)
    if share is not None:
        for code in range(1, len(arms)):
            rows = np.flatnonzero(actions.arm == code)
            held_out[rng.choice(rows, round(share * len(rows)), replace=False)] = True
    cost, net_gain = (np.where(held_out, 0.0, money) for money in (actions.cost, actions.net_gain))
    return TargetList(arms, actions.arm, held_out, cost, net_gain)


def write_list(chosen: TargetList, names: list[str], table: TableSource, out: Destination, verbatim: bool) -> Written:
    labels, action, start = pd.Index(map(label_text, chosen.arms.labels)), chosen.action, 0

    def add(typed: pd.DataFrame) -> Added:
        nonlocal start
        rows = slice(start, start := start + len(typed))
        columns = {
            ACTION: pd.Categorical.from_codes(action[rows], labels),
            NET_GAIN: chosen.net_gain[rows],
            RANDOMIZED: (chosen.planned[rows] > 0).astype(np.int8),
            PLANNED: pd.Categorical.from_codes(chosen.planned[rows], labels),
        }
        return {name: columns[name] for name in names}, {}

    return write_with_columns(out, LOCAL.stream(add, table.batches([])), table.n_rows, verbatim)
