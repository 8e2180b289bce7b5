"""The boundary of evaluation: users' vectors become a contrast, with scores and folds that line up with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Floats, Integers, Label
from winnable.data.columns import find_label, refuse_missing, sorted_labels, to_complete_numbers, to_labels
from winnable.data.experiment import Experiment, as_table, check_experiment
from winnable.data.frames import as_frame, as_series, check_aligned, has_column_names
from winnable.errors import InputError, counted, quoted, warn
from winnable.evaluation.contrast import Contrast
from winnable.evaluation.design.assignment import attach_propensity
from winnable.evaluation.design.overlap import require_overlap
from winnable.evaluation.effects import effect_of
from winnable.limits import MAX_FOLDS, MAX_GROUPS
from winnable.nuisance.fitting import fit_nuisances
from winnable.nuisance.scores import arm_means, weigh_population

_IMBALANCE_P = 1e-4
# What every evaluation function takes beside the outcome and the arms. `uplift_curve` describes each.
_PER_ROW = ("sample_weight", "propensity", "unit", "strata", "adjust_for", "count")
_OPTIONS = ("control", "positive", "arm", *_PER_ROW, "population", "baseline")
Options = Mapping[str, Any]


def design_of(arguments: Mapping[str, Any]) -> Options:
    """From a public function's `locals()`, the options that were given."""
    return {name: arguments[name] for name in _OPTIONS if arguments.get(name) is not None}


@dataclass(frozen=True, eq=False)
class Trial:
    """A checked experiment, and the means to read further vectors that belong to its rows."""

    experiment: Experiment
    arm: Label | None
    baseline: Floats | None

    @property
    def kept(self) -> Array | slice:
        return self.experiment.given_rows

    def arm_codes(self) -> list[int]:
        """The treatment that was named, or else all of them."""
        arms = self.experiment.arms
        if self.arm is None:
            return list(range(1, len(arms)))
        label = find_label(self.arm, arms.treatments)
        if label is None:
            raise InputError(f"arm is {self.arm!r}, which is no treatment. Use one of {quoted(arms.treatments)}.")
        return [1 + arms.treatments.index(label)]

    def arm_code(self) -> int:
        codes = self.arm_codes()
        if len(codes) > 1:
            raise InputError(
                f"There are {len(codes)} treatments: {quoted(self.experiment.arms.treatments)}. "
                "Name the one to evaluate with arm=."
            )
        return codes[0]

    def contrast(self, code: int | None = None) -> Contrast:
        return Contrast.of(self.experiment, code or self.arm_code(), self.baseline)

    def outcomes(self) -> Floats:
        """The outcome expected under each arm, as (rows, arms): the baseline, or else each arm's mean."""
        if self.baseline is not None and self.baseline.ndim == 2:
            return self.baseline
        shared = np.zeros(self.experiment.n_rows) if self.baseline is None else self.baseline
        return shared[:, None] + arm_means(replace(self.experiment, y=self.experiment.y - shared))

    def columns(self, values: Any, role: str) -> pd.DataFrame:
        """A vector or a table that came with the rows, for those that are kept."""
        return as_table(values, role).iloc[self.kept]

    def score(self, values: Any, fold: Integers | None, code: int | None = None) -> Floats:
        """One treatment's scores. They may be blank in rows that a negative fold leaves out."""
        treatments = self.experiment.arms.treatments
        columns = _columns(values, "score", treatments)
        if len(columns) not in (1, len(treatments)):
            raise InputError(
                f"The score has {counted(len(columns), 'column')}. Pass one column, or one for each "
                f"treatment, in the order {quoted(treatments)}."
            )
        column = columns[0 if len(columns) == 1 else (code or self.arm_code()) - 1].iloc[self.kept]
        return to_complete_numbers(column if fold is None else column.where(fold >= 0, 0), "score")

    def fold(self, values: Any) -> Integers | None:
        if values is None:
            return None
        column = as_series(values, "fold").iloc[self.kept]
        fold = np.maximum(to_complete_numbers(column, "fold"), -1)
        if (wrong := (fold != np.round(fold)) | (fold > MAX_FOLDS)).any():
            raise InputError(
                f"The fold ({column.name!r}) is {fold[wrong][0]:g} or the like in {counted(int(wrong.sum()))}. "
                f"Number the folds from 0 to at most {MAX_FOLDS}, with -1 for rows to leave out."
            )
        unit = self.experiment.unit
        if unit is not None and (split := int((pd.Series(fold).groupby(unit).nunique() > 1).sum())):
            raise InputError(
                f"The fold ({column.name!r}) divides {counted(split, 'unit')}. Keep each unit's rows in one fold."
            )
        return fold.astype(np.int16)

    def groups(self, values: Any) -> tuple[Integers, list[Label]]:
        """Each row's position among the labels, which are sorted unless a categorical gives their order."""
        column = as_series(values, "group").iloc[self.kept]
        codes, found = to_labels(column)
        refuse_missing(int(np.sum(codes < 0)), column, "group")
        if len(found) > MAX_GROUPS:
            raise InputError(
                f"The group ({column.name!r}) has {len(found):,} different values, over the limit of "
                f"{MAX_GROUPS:,}. Merge small groups, or cut a number into ranges."
            )
        labels = sorted_labels(found)
        if isinstance(column.dtype, pd.CategoricalDtype):
            labels = to_labels(pd.Series(column.cat.remove_unused_categories().cat.categories))[1]
        position = {label: index for index, label in enumerate(labels)}
        return np.array([position[label] for label in found])[codes], labels


def check_trial(y: Any, treatment: Any, options: Options, **vectors: Any) -> Trial:
    """`vectors` are those that will be read later, such as the score. Here they are only checked to line up."""
    design: dict[str, Any] = dict(options)
    arm, baseline = design.pop("arm", None), design.pop("baseline", None)
    for role, value in {**vectors, "baseline": baseline}.items():
        if isinstance(value, str):
            raise InputError(f"{role}={value!r} names a column, but there is no table with names. Pass its values.")
    per_row = {role: design.get(role) for role in _PER_ROW}
    check_aligned(y=y, treatment=treatment, baseline=baseline, **per_row, **vectors)
    experiment = check_experiment(None, y, treatment=treatment, for_fitting=False, **design)
    experiment = attach_propensity(experiment, 0, None, observational=False)
    require_overlap(experiment, is_estimated=design.get("propensity") is None and experiment.covariates is not None)
    baseline = None if baseline is None else _check_baseline(baseline, experiment, experiment.given_rows)
    if experiment.stratum is None and experiment.covariates is None:
        return Trial(weigh_population(experiment), arm, baseline)
    by_arm = None if baseline is None else np.broadcast_to(baseline.T, (experiment.n_arms, experiment.n_rows)).T
    nuisances = fit_nuisances(experiment, 0, None, by_arm)
    return Trial(nuisances.experiment, arm, nuisances.outcomes)


def check_scored(
    y: Any, score: Any, treatment: Any, fold: Any, options: Options
) -> tuple[Contrast, Floats, Integers | None]:
    trial = check_trial(y, treatment, options, score=score, fold=fold)
    contrast, folds = trial.contrast(), trial.fold(fold)
    scores = trial.score(score, folds)
    warn_if_score_predicts_arm(contrast, scores)
    return contrast, scores, folds


def warn_if_score_predicts_arm(contrast: Contrast, score: Floats) -> None:
    """In a randomized experiment the arms' scores are alike. If they are not, neither are the arms."""
    if not contrast.randomized or contrast.doubly_robust or np.ptp(score) == 0:
        return
    gap = effect_of(replace(contrast, value=score, is_rate=False, jump=float(np.std(score))))
    if gap.p_value < _IMBALANCE_P:
        warn(
            f"The mean score differs between {contrast.treatment!r} and the control by {gap.value:.3g} "
            f"(p = {gap.p_value:.1g}), so these arms are not alike and the result may mislead. If chances of "
            "treatment differed, give propensity=, strata= or adjust_for=. If groups were randomized, give unit=."
        )


def _check_baseline(values: Any, experiment: Experiment, kept: Array | slice) -> Floats:
    labels = experiment.arms.labels
    columns = [to_complete_numbers(column.iloc[kept], "baseline") for column in _columns(values, "baseline", labels)]
    if len(columns) not in (1, len(labels)):
        raise InputError(
            f"The baseline has {counted(len(columns), 'column')}. Pass one prediction of the outcome, or one for "
            f"each arm, in the order {quoted(labels)}."
        )
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def _columns(values: Any, role: str, labels: Sequence[Label]) -> list[pd.Series]:
    """The columns of a vector or a table: in the order of `labels` if named for them, as in `uplift_<label>`."""
    if not has_column_names(values) and np.ndim(values) != 2:
        return [as_series(values, role)]
    frame = as_frame(values)
    columns = [column for _, column in frame.items()]
    named = [find_label(name.removeprefix("uplift_"), labels) for name in frame.columns]
    if len(named) == len(labels) and set(named) == set(labels):
        return [columns[named.index(label)] for label in labels]
    return columns
