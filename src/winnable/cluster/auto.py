"""`AutoUplift` on a cluster: the blend is chosen on the sample, and trees from all rows then correct it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from winnable.arrays import Floats
from winnable.cluster.boosting import Effects, boost_effects
from winnable.cluster.experiments import Part, Spread
from winnable.engine.binning import Binned, Binner
from winnable.engine.losses import variance_at
from winnable.engine.trees import TreeModel
from winnable.uplift.auto.estimator import AutoUplift
from winnable.uplift.auto.noise import _VARIANCE_FLOOR
from winnable.uplift.auto.regressions import effect_boosting
from winnable.uplift.formula import Formula, Step
from winnable.uplift.residuals import Residuals

_HELD_OUT = 0.2


def fit_auto(auto: AutoUplift, spread: Spread, seed: int) -> AutoUplift:
    auto, binner, typical_variance = spread.sample.ask(_choose, auto, seed)
    if spread.sampled_rows == spread.n_rows:
        return auto
    effects = spread.parts.map(_unexplained, auto, binner, typical_variance).kept()
    settings = effect_boosting(2 * spread.n_rows // len(spread.arms))
    auto.uplift_ = _corrected(auto.uplift_, boost_effects(effects, binner, settings, _HELD_OUT, seed))
    auto.reasons_ = (
        *auto.reasons_[: len(spread.arms.treatments)],
        f"That was chosen on a sample of {spread.sampled_rows:,} rows, and then refined on all {spread.n_rows:,}.",
    )
    return auto


def _choose(sample: Part, auto: AutoUplift, seed: int) -> tuple[AutoUplift, Binner, float]:
    auto = copy(auto).fit_experiment(sample.alone(), seed)
    return auto, Binner.learn(sample.features), float(_expect(sample.take(slice(None, None, 10)), auto)[1].mean())


def _expect(part: Part, auto: AutoUplift) -> tuple[Floats, Floats]:
    """The outcome under each arm, and its variance up to a factor."""
    expected = auto._outcomes(part.features, auto.uplift_.predict(part.features))
    return expected, variance_at("logistic" if part.outcome.is_rate else "squared", expected).mean(axis=1)


def _unexplained(part: Part, auto: AutoUplift, binner: Binner, typical_variance: float) -> Effects:
    expected, variance = _expect(part, auto)
    precision = 1 / (variance / typical_variance + _VARIANCE_FLOOR)

    def residuals_of(arm: int) -> Residuals:
        plain = Residuals.of(part, arm, expected)
        left = plain.less(expected[plain.rows, arm] - expected[plain.rows, 0])
        return replace(left, weight=left.weight * precision[plain.rows])

    return Effects.of(part, Binned(binner, binner.transform(part.features)), residuals_of)


def _corrected(formula: Formula, corrections: Sequence[TreeModel]) -> Formula:
    """Each output plus its correction. The corrections become the first values, which moves all others along."""
    shift = len(corrections)
    steps = [replace(step, inputs=tuple(index + shift for index in step.inputs)) for step in formula.steps]
    sums = [Step((at, output + shift), (1.0, 1.0)) for at, output in enumerate(formula.outputs)]
    first = shift + formula.n_source_values + len(steps)
    return Formula((*corrections, *formula.sources), (*steps, *sums), tuple(range(first, first + shift)))
