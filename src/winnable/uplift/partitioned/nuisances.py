"""The assignment and leak checks, and the propensities and expected outcomes that the sample teaches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from winnable.arrays import Floats, Integers
from winnable.data.experiment import require_fittable
from winnable.data.schema import Features
from winnable.errors import InputError
from winnable.evaluation.design import assignment as checks
from winnable.evaluation.design.cells import Cells
from winnable.evaluation.design.permutation import p_value_of_counts
from winnable.evaluation.design.predictors_of_arm import predicts_arm
from winnable.formula import Formula, write_formula
from winnable.nuisance import outcomes as nuisance
from winnable.nuisance.centering import halves_of
from winnable.nuisance.regression.rows import FoldedRows
from winnable.parameters import check_choice, child_seeds
from winnable.partitions.experiments import Part, Spread


@dataclass(frozen=True, eq=False)
class CrossFit:
    """A model from each half of the sample's units. Any row is predicted by the half that its unit is not in."""

    models: list[Formula]
    halving_seed: int

    @classmethod
    def learn(cls, sample: Part, fit: Callable, seed: int) -> "CrossFit":
        halving_seed, fold_seed, fit_seed = child_seeds(seed, 3)
        halves = [sample.take(rows).alone() for rows in halves_of(sample.n_rows, sample.lots, halving_seed)]
        try:
            for half in halves:
                require_fittable(half)
        except InputError as error:
            raise InputError(
                f"These rows are too few to halve, so fit them without Dask. In one half: {error}"
            ) from None
        fits = (fit(half, FoldedRows.of(half, fold_seed, 1), fit_seed, 1) for half in halves)
        return cls([write_formula(models) for _, models in fits], halving_seed)

    def predict(self, part: Part, features: Features) -> Floats:
        predictions = np.empty((part.n_rows, len(self.models[0].outputs)))
        for model, rows in zip(self.models[::-1], halves_of(part.n_rows, part.lots, self.halving_seed), strict=True):
            predictions[rows] = model.predict(features.take(rows))
        return predictions


def learn_outcomes(sample: Part, seed: int) -> CrossFit:
    return CrossFit.learn(replace(sample, features=shown_propensity(sample)), nuisance.fit_outcomes, seed)


def shown_propensity(part: Part) -> Features:
    """The features of a model of the outcome."""
    return nuisance.with_propensity_as_features(part, range(1, part.n_arms)).features


def settle_assignment(spread: Spread, assignment: str, vouch: Sequence[str], seed: int) -> tuple[Spread, int]:
    """As on one machine. Also returns the number of rows without overlap."""
    check_choice("[[assignment|--assignment]]", assignment, checks.ASSIGNMENTS)
    tested = assignment == "check" and not spread.has_propensity
    if cells := spread.sample.ask(_check_sample, tested, vouch, seed, spread.n_rows):
        counts = spread.parts.map(_count_cells, cells).sum()
        spread.sample.ask(_check_counts, cells, counts)
    if assignment == "observational" and not spread.has_propensity:
        model = spread.sample.then(CrossFit.learn, nuisance.fit_propensity, seed)
        parts, sample = spread.parts.map(_with_propensity, model), spread.sample.then(_with_propensity, model)
        spread = replace(spread, parts=parts, sample=sample, has_propensity=True)
    stranded = spread.parts.map(checks.count_without_overlap).sum().get() if spread.has_propensity else 0
    checks.warn_of_missing_overlap(stranded)
    return spread, stranded


def _check_sample(sample: Part, tested: bool, vouch: Sequence[str], seed: int, n_rows: int) -> list[Cells]:
    """Returns each feature's cells, if the assignment test can be repeated on the counts of all rows."""
    checks.settle_assignment(replace(sample.alone(), propensity=None), "check" if tested else "random", vouch, seed, 1)
    if not tested or sample.n_rows == n_rows or sample.weight is not None or sample.unit is not None:
        return []
    features = zip(sample.features.schema.features, sample.features.columns, strict=True)
    return [
        Cells(np.zeros(1 + len(feature.categories), dtype=int)) if feature.categories else _open_cells(values)
        for feature, values in features
    ]


def _open_cells(values: Floats) -> Cells:
    """The lowest cell also takes what is below all of the sample."""
    starts = np.concatenate([[-np.inf], np.asarray(Cells.learn(values).starts)[1:]])
    return Cells(np.zeros(1 + len(starts), dtype=int), starts)


def _count_cells(part: Part, cells: list[Cells]) -> list[Integers]:
    members = [np.flatnonzero(part.arm == code) for code in range(part.n_arms)]
    columns = zip(cells, part.features.columns, strict=True)
    return [np.array([own.count(values[rows]) for rows in members]) for own, values in columns]


def _check_counts(sample: Part, cells: list[Cells], counts: list[Integers]) -> None:
    p_values = np.array([p_value_of_counts(*pair) for pair in zip(cells, counts, strict=True)])
    names = sample.features.schema.names
    checks.stop_on_faults([], [names[index] for index in np.flatnonzero(predicts_arm(p_values))], sample)


def _with_propensity(part: Part, model: CrossFit) -> Part:
    return replace(part, propensity=nuisance.as_chances(model.predict(part, part.features), part))
