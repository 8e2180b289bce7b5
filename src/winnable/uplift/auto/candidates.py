"""The models of uplift that compete for weight."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from winnable.arrays import Floats
from winnable.data.design import Design
from winnable.data.experiment import Experiment
from winnable.engine.boosting import Boosting
from winnable.engine.losses import Objective, variance_at
from winnable.uplift.expression import Sum
from winnable.uplift.outcome_model import Links, OutcomeModel
from winnable.uplift.regression.additive import fit_additive
from winnable.uplift.regression.boosted import fit_boosted, rows_in_leaf
from winnable.uplift.regression.ridge import fit_ridge
from winnable.uplift.regression.rows import FULL_FIT, FoldedRows
from winnable.uplift.residuals import Residuals

_MOST_NODES = 4_000
_SCALE_NAMES = {"logistic": "logit", "poisson": "log"}


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    held_out: Floats
    model: Sum


@dataclass(frozen=True, eq=False)
class Comparison:
    """Some treatments, taken together, against the control."""

    experiment: Experiment
    all_rows: FoldedRows
    outcomes: OutcomeModel
    precision: Floats
    arms: list[int]

    @cached_property
    def residuals(self) -> Residuals:
        plain = Residuals.of(self.experiment, self.arms, self.outcomes.held_out)
        return replace(plain, weight=plain.weight * self.precision[plain.rows])

    @cached_property
    def rows(self) -> FoldedRows:
        return self.all_rows.take(self.residuals.rows)

    def sides(self, links: Links) -> Links:
        """The control, and the average treatment."""
        shares = self.experiment.arm_shares()[self.arms]
        shares = shares / shares.sum()
        held_out = links.held_out[self.residuals.rows]
        treated = sum((links.by_arm[arm] * share for arm, share in zip(self.arms, shares, strict=True)), Sum())
        return Links(np.column_stack([held_out[:, 0], held_out[:, self.arms] @ shares]), [links.by_arm[0], treated])


def from_outcome_model(comparison: Comparison) -> list[Candidate]:
    scale, found = comparison.outcomes.scale, []
    for name, links in (("additive outcomes", comparison.outcomes.additive), ("outcomes", comparison.outcomes.full)):
        sides = comparison.sides(links)
        control, treated = map(scale.mean_of, sides.by_arm)
        found.append(Candidate(name, np.diff(scale.mean(sides.held_out))[:, 0], treated - control))
    return found


def on_outcome_scale(comparison: Comparison, design: Design | None, seed: int, n_jobs: int | None) -> list[Candidate]:
    objective = comparison.residuals.r_loss()
    return _regressions(comparison.rows, objective._replace(offset=np.zeros(len(objective.y))), design, seed, n_jobs)


def on_link_scale(comparison: Comparison, design: Design | None, seed: int, n_jobs: int | None) -> list[Candidate]:
    scale, residuals, experiment = comparison.outcomes.scale, comparison.residuals, comparison.experiment
    sides = comparison.sides(comparison.outcomes.full)
    (control, treated), chance = sides.held_out.T, residuals.treated_chance
    variances = variance_at(scale.loss, scale.mean(sides.held_out))
    tilted = chance * variances[:, 1] / (chance * variances[:, 1] + (1 - chance) * variances[:, 0])
    share = float(np.mean(tilted))
    middle = control + share * (treated - control)
    middle_model = sides.by_arm[0] * (1 - share) + sides.by_arm[1] * share
    if scale.loss == "squared":
        spread = middle - middle.mean()
        lever = residuals.treatment * spread
        slope = (residuals.weight * lever) @ residuals.outcome / max((residuals.weight * lever) @ lever, 1e-300)
        return [Candidate("proportional", slope * spread, middle_model * slope)]
    objective = Objective.of(
        scale.loss,
        experiment.y[residuals.rows],
        experiment.weights()[residuals.rows],
        offset=control + tilted * (treated - control),
        multiplier=(residuals.treatment > 0) - tilted,
    )
    constant, _ = objective.best_constant(np.arange(len(middle), dtype=np.uint32))
    effects = [Candidate("constant", np.full(len(middle), constant), Sum(bias=constant))]
    effects += _regressions(comparison.rows, objective, design, seed, n_jobs)
    return [
        Candidate(
            f"{effect.name}, {_SCALE_NAMES[scale.loss]} scale",
            scale.mean(middle + (1 - share) * effect.held_out) - scale.mean(middle - share * effect.held_out),
            scale.mean_of(middle_model + effect.model * (1 - share))
            - scale.mean_of(middle_model - effect.model * share),
        )
        for effect in effects
    ]


def _regressions(
    rows: FoldedRows, objective: Objective, design: Design | None, seed: int, n_jobs: int | None
) -> list[Candidate]:
    (additive,) = fit_additive(rows, objective)
    scores = additive.scores(rows.binned.X_binned)
    found = [Candidate("additive", rows.held_out(scores), Sum.of(additive.model(rows)))]
    settings = Boosting(0.06, 250, 3, rows_in_leaf(len(rows), 0.7), ridge_rows=20.0, row_share=0.5, patience=20)
    strengths = additive.strengths(rows.shapes)
    focus = [np.argsort(-own, kind="stable")[: max(2, int(np.sum(own > 1.0)))] for own in strengths]
    for name, start, features in (
        ("trees", None, None),
        ("focused trees", None, focus),
        ("additive and trees", scores, focus),
    ):
        boosted = fit_boosted(rows, objective, settings, seed, n_jobs, start=start, features=features)
        trees = Candidate(name, boosted.held_out(rows), Sum.of(boosted.model(_MOST_NODES)))
        if start is not None:
            trees = Candidate(name, found[0].held_out + trees.held_out, found[0].model + trees.model)
        found.append(trees)
    if design is not None:
        held_out, linear = fit_ridge(rows, design, objective, scores[:, FULL_FIT])
        low, high = np.quantile(held_out, [0.0005, 0.9995])
        margin = (high - low) / 10
        low, high = low - margin, high + margin
        found.append(Candidate("linear", np.clip(held_out, low, high), Sum.of(linear).squashed(low=low, high=high)))
    return found
