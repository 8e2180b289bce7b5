"""Each node's gain ratio, for display. Growing computes it only where the ratio chooses the splits."""

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.engine.binning import Binned
from winnable.engine.divergences import normalizer
from winnable.engine.growing import Grower, GrownTree
from winnable.engine.jit import kernel
from winnable.engine.leaves import Responses
from winnable.engine.rules import CHI2, Rules
from winnable.uplift.tree.shape import Shape


def with_ratios(grown: GrownTree, binned: Binned, responses: Responses, rows: Integers, rules: Rules) -> GrownTree:
    """The tree with gain ratios as its merits. A criterion that has no normalizer keeps its gain.

    A leaf whose splits were all rejected gets the best ratio among them.
    """
    if rules.gain_ratio or rules.criterion > CHI2:
        return grown
    shape, ratio = Shape.of(grown), grown.merit.copy()
    for node in np.flatnonzero(~grown.is_leaf & ~grown.is_link).tolist():
        branch_sums = grown.sums[list(shape.branches(node))]
        ratio[node] = grown.gain[node] / _normalizer(branch_sums, grown.sums[node : node + 1], rules)
    if (rejected := grown.is_leaf & (grown.gain != 0)).any():
        by_ratio = Grower(binned, rules._replace(gain_ratio=True, max_depth=1))
        for node, reached in shape.walk(binned.X_binned, rows):
            if rejected[node]:
                ratio[node] = by_ratio.grow(responses.entries(reached), 0).merit[0]
    return grown._replace(merit=ratio)


@kernel
def _normalizer(branch_sums: Floats, node: Floats, rules: Rules) -> float:
    return normalizer(branch_sums, np.intp(0), len(branch_sums), node, rules)  # type: ignore[arg-type]
