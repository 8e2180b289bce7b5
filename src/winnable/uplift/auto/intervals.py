"""How far each row's predicted uplift may be from its true uplift, as a model of its own.

The error is measured on a sample of rows, as a posterior variance around the blend. It has four parts:

- the variance of the average effect;
- the posterior variance of the sampled model, which covers both noise and the bias of shrinking;
- how far the candidates lie from the blend, which covers the choice among them;
- an allowance for variation that is too faint for so few rows to show.

Trees then learn its log. The constants were chosen for their coverage on simulations.
"""

from collections.abc import Sequence

import numpy as np

from winnable.arrays import Floats
from winnable.engine.boosting import Boosting, BoostingRun
from winnable.engine.losses import Objective
from winnable.formula import Sum
from winnable.nuisance.regression.boosted import screened_features
from winnable.nuisance.regression.rows import FULL_FIT, FoldedRows
from winnable.uplift.auto.candidates import Candidate, probed_rows

# Every candidate is heard a little, even where the blend is a constant.
_LEAST_SAY = 0.05
# The candidates' distances are partly the same noise that the posterior variance already holds.
_BETWEEN_SHARE = 0.12
# The chains miss some of what is there. Their variance is raised by these shares: where it lies, and evenly everywhere.
_MISSED_NEARBY, _MISSED_ANYWHERE = 0.2, 0.45
# Unseen variation, in variances of the average effect. It is half of this at that many rows.
_UNSEEN, _ROWS_HALVING_UNSEEN = 2.5, 3_000
# With more treatments than this, their errors share one shape, since each would need trees of its own.
_MOST_SHAPES = 4
_SETTINGS = Boosting(0.3, max_rounds=25, max_depth=4, min_rows_leaf=10, ridge_rows=2.0, row_share=1.0)


def error_variance(
    candidates: Sequence[Candidate], weights: Floats, blend: Floats, of_averages: Floats, n_rows: float
) -> Floats:
    """At the probed rows, as (rows, treatments).

    `weights` is (candidates, treatments), and `blend` holds each row's held-out departure from the average.
    `n_rows` is the number that two equal arms would need to be as informative.
    """
    probed = probed_rows(len(blend))
    say = weights + _LEAST_SAY * np.array([[one.prior] for one in candidates]) / len(candidates)
    distances = np.array([(one.held_out[probed] - blend[probed]) ** 2 for one in candidates])
    between = np.einsum("ct,crt->rt", say / say.sum(axis=0), distances)
    sampled = [(one.variance, own) for one, own in zip(candidates, say, strict=True) if one.variance is not None]
    within = (
        sum(variance * own for variance, own in sampled) / sum(own for _, own in sampled) if sampled else 0 * between
    )
    within = (1 + _MISSED_NEARBY) * within + _MISSED_ANYWHERE * np.mean(within, axis=0)
    unseen = _UNSEEN * _ROWS_HALVING_UNSEEN / (_ROWS_HALVING_UNSEEN + n_rows)
    return np.asarray((1 + unseen) * of_averages + within + _BETWEEN_SHARE * between)


def error_models(rows: FoldedRows, variance: Floats) -> list[Sum]:
    """Each treatment's standard error, from `error_variance`."""
    probed, levels = rows.take(probed_rows(len(rows))), variance.mean(axis=0)
    relative = variance / np.where(levels > 0, levels, 1.0)
    if len(levels) > _MOST_SHAPES:
        shapes = [_root_of_mean(probed, relative.mean(axis=1))] * len(levels)
    else:
        shapes = [_root_of_mean(probed, column) for column in relative.T]
    return [shape * np.sqrt(level) for shape, level in zip(shapes, levels, strict=True)]


def _root_of_mean(rows: FoldedRows, variance: Floats) -> Sum:
    """The trees fit the log, so that they attend to small and large errors alike. The level is then set by the mean."""
    variance, everyone = variance + 1e-6, np.arange(len(variance), dtype=np.uint32)
    objective = Objective.of("squared", np.log(variance) / 2)
    binned, screened = rows.binned, screened_features(rows, objective)
    features = None if screened is None else screened[FULL_FIT]
    run = BoostingRun(binned, objective, _SETTINGS, everyone, everyone[:0], 0, features=features)
    run.advance(_SETTINGS.max_rounds)
    trees = run.model(_SETTINGS.max_rounds)
    level = np.sqrt(np.mean(variance / np.exp(2 * trees.predict_binned(binned.X_binned)[:, 0])))
    return Sum.of(trees).linked("exp") * level
