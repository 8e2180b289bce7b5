"""One treatment against the control, with all that its candidates and their weighing need."""

from dataclasses import dataclass

from winnable.arrays import Floats
from winnable.data.design import Design
from winnable.data.experiment import Experiment
from winnable.uplift.auto.noise import precision_of, relative_variance
from winnable.uplift.outcome_model import Links, OutcomeModel, Scale
from winnable.uplift.regression.rows import FoldedRows
from winnable.uplift.residuals import Residuals

_MOST_INDICATORS = 30
_MOST_LINEAR_TERMS = 500


@dataclass(frozen=True, eq=False)
class Comparison:
    """Everything here covers the rows of the two arms alone, and the control comes first."""

    rows: FoldedRows
    y: Floats
    residuals: Residuals
    precision: Floats  # how much each row should count for its noise
    scale: Scale
    additive_outcomes: Links
    outcomes: Links
    design: Design | None  # None where there are too many terms for a linear candidate

    @property
    def weight(self) -> Floats:
        return self.residuals.weight * self.precision


def comparisons_of(experiment: Experiment, rows: FoldedRows, outcomes: OutcomeModel) -> list[Comparison]:
    precision = precision_of(relative_variance(experiment, rows, outcomes))
    design = None
    if len(experiment.features.schema) <= _MOST_LINEAR_TERMS:
        design = Design.learn(experiment.features, experiment.weight, max_indicators=_MOST_INDICATORS)

    def compare(arm: int) -> Comparison:
        residuals = Residuals.of(experiment, arm, outcomes.held_out)
        pair = residuals.rows
        additive, full = (
            Links(links.held_out[pair[:, None], [0, arm]], [links.by_arm[0], links.by_arm[arm]])
            for links in (outcomes.additive, outcomes.full)
        )
        terms = design if design and len(design) <= _MOST_LINEAR_TERMS else None
        return Comparison(
            rows.take(pair), experiment.y[pair], residuals, precision[pair], outcomes.scale, additive, full, terms
        )

    return [compare(arm) for arm in range(1, experiment.n_arms)]
