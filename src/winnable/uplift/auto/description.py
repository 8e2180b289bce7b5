"""What the default model chose and why, as a table and in words."""

import math
from collections.abc import Sequence

import pandas as pd

from winnable.arrays import Label
from winnable.uplift.auto.blend import Blend

COLUMNS = ["treatment", "candidate", "held_out_loss", "weight"]
_CONSTANT = "constant"
_MOST_NAMED = 3
_CLEAR_EVIDENCE = math.log(20)


def candidate_table(treatments: Sequence[Label], blends: Sequence[Blend]) -> pd.DataFrame:
    """Within each treatment, the heaviest first. The constant has whatever weight the others lack of 1."""
    rows = []
    for label, blend in zip(treatments, blends, strict=True):
        stack = blend.stack
        own = [(_CONSTANT, stack.constant_loss, max(1 - stack.weights.sum(), 0.0))]
        own += zip(blend.names, stack.losses, stack.weights, strict=True)
        rows += [(label, *row) for row in sorted(own, key=lambda row: (-row[2], row[1]))]
    return pd.DataFrame(rows, columns=COLUMNS)


def reason(treatment: Label, blend: Blend) -> str:
    weights = blend.stack.weights
    opening = f"For {treatment!r}, uplift averages {blend.stack.average:+.3g}."
    if not weights.any():
        return f"{opening} No candidate clearly beat a constant on held-out rows, so everyone gets that score."
    spread = f"a standard deviation of {blend.deviation:.2g}"
    if blend.stack.log_evidence < _CLEAR_EVIDENCE:
        return (
            f"{opening} No candidate clearly beat a constant on held-out rows, so scores are held near that average, "
            f"with {spread}, and their differences may be noise."
        )
    heaviest = sorted(zip(weights, blend.names, strict=True), reverse=True)[:_MOST_NAMED]
    named = "; ".join(f"{name} ({weight:.2f})" for weight, name in heaviest if weight)
    return (
        f"{opening} Scores vary around that with {spread}, since a blend beat a constant on held-out rows. "
        f"Most weight went to: {named}."
    )
