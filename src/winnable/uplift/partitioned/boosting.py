"""Boosting uplift on the R-loss, on a cluster. All treatments, and the runs that judge them, share each round trip."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from winnable import progress
from winnable.arrays import Array, Floats, Integers
from winnable.backend import Parts
from winnable.engine.binning import Binned, Binner
from winnable.engine.boosting import Boosting
from winnable.engine.criteria import SQUARED_ERROR, SplitParameters
from winnable.engine.histogram import COUNT, ENTRY, SUM, WEIGHT
from winnable.engine.levelwise import Order, grow_trees
from winnable.engine.sampling import sample_rows
from winnable.engine.trees import TreeModel, Trees, ValuedTree
from winnable.nuisance.centering import QuickBaseline
from winnable.nuisance.residuals import Residuals
from winnable.parameters import child_seeds
from winnable.partitions.experiments import Part, Spread
from winnable.uplift.boosting import ENOUGH_VALIDATION_ROWS, MAX_VALIDATION_RUNS, UpliftBoosting
from winnable.uplift.partitioned.nuisances import CrossFit, learn_outcomes, shown_propensity

_ROUNDS_BETWEEN_CHECKS = 10


@dataclass(frozen=True, eq=False)
class Effects:
    """One partition's rows, and each treatment's residuals among them."""

    binned: Binned
    row: Integers
    lots: Integers
    residuals: list[Residuals]

    @classmethod
    def of(cls, part: Part, binned: Binned, residuals_of: Callable[[int], Residuals]) -> "Effects":
        return cls(binned, part.row, part.lots, [residuals_of(arm) for arm in range(1, part.n_arms)])

    def sums(self) -> Floats:
        """By treatment, the rows and the weighted sums of t^2, t r and r^2, for residuals t and r."""
        parts = ((own.weight, own.treatment, own.outcome) for own in self.residuals)
        return np.array([[len(w), w @ t**2, w @ (t * r), w @ r**2] for w, t, r in parts])


class _Run(NamedTuple):
    """One sequence of trees. It is judged on the units whose lot is from `low` to `high`, and grown on the rest."""

    treatment: int
    low: float = 0.0
    high: float = 0.0


class _Scale(NamedTuple):
    constant: float  # the best constant uplift
    curvature: float  # an average row's
    step: float  # a typical row's, by which the trees' single-precision targets are divided


class _Progress(NamedTuple):
    """A run in one partition. The R-loss is the weighted sum of squares of what is `unexplained`."""

    rows: Integers  # those that it is grown on come first
    n_train: int
    weight: Floats
    unexplained: Floats
    losses: tuple[float, ...] = ()

    def judged(self) -> "_Progress":
        held_out = slice(self.n_train, None)
        return self._replace(losses=(*self.losses, float(self.weight[held_out] @ self.unexplained[held_out] ** 2)))


@dataclass(frozen=True, eq=False)
class _State:
    binned: Binned
    row: Integers
    runs: dict[_Run, _Progress]

    @classmethod
    def start(cls, effects: Effects, runs: Sequence[_Run], scales: Sequence[_Scale], seed: int) -> "_State":
        started = {}
        for run in runs:
            residuals, scale = effects.residuals[run.treatment], scales[run.treatment]
            places, lots = np.arange(len(residuals.rows), dtype=np.uint32), effects.lots[residuals.rows]
            spans = (0.0, run.low), (run.high, 1.0), (run.low, run.high)
            *train, held_out = (sample_rows(places, lots, seed, *span) for span in spans)
            order = np.concatenate([*train, held_out])
            weight = (residuals.weight * residuals.treatment**2 / scale.curvature)[order]
            unexplained = ((residuals.outcome / residuals.treatment - scale.constant) / scale.step)[order]
            rows = residuals.rows[order].astype(np.uint32)
            started[run] = _Progress(rows, len(order) - len(held_out), weight, unexplained).judged()
        return cls(effects.binned, effects.row, started)

    def entries(self, key: tuple[_Run, int, float]) -> Array:
        run, seed, share = key
        own = self.runs[run]
        drawn = sample_rows(np.arange(own.n_train, dtype=np.uint32), self.row[own.rows], seed, 0.0, share)
        entries = np.zeros(len(drawn), dtype=ENTRY)
        entries["row"], entries["weight"], entries["target"] = (
            own.rows[drawn],
            own.weight[drawn],
            own.unexplained[drawn],
        )
        return entries

    def after(self, trees: dict[_Run, ValuedTree]) -> "_State":
        runs = {}
        for run, tree in trees.items():
            own = self.runs[run]
            step = tree.value[tree.leaves(self.binned.X_binned, own.rows), 0]
            runs[run] = own._replace(unexplained=own.unexplained - step).judged()
        return replace(self, runs=runs)

    def losses(self, treatments: Sequence[int]) -> list[Floats]:
        """Held out, after 0 trees, 1 tree, and so on."""
        return [np.sum([own.losses for run, own in self.runs.items() if run.treatment == at], 0) for at in treatments]


def boost_effects(
    effects: Parts[Effects], binner: Binner, settings: Boosting, held_out: float, seed: int
) -> list[TreeModel]:
    """A model for each treatment, grown on all rows. With `held_out` above 0, other runs say how many trees to keep."""
    sums = effects.map(Effects.sums).sum().get()
    scales = [_Scale(tr / tt, tt / n, math.sqrt(rr / tt) or 1.0) for n, tt, tr, rr in sums]
    runs = [run for treatment, n_rows in enumerate(sums[:, 0]) for run in _runs_of(treatment, n_rows, held_out)]
    held_out_seed, trees_seed = child_seeds(seed, 2)
    state, rng = effects.map(_State.start, runs, scales, held_out_seed), np.random.default_rng(trees_seed)
    trees: list[list[ValuedTree]] = [[] for _ in scales]
    with progress.task("Boosting", settings.max_rounds) as advance:
        for done in range(1, settings.max_rounds + 1):
            latest = _next_trees(state, runs, binner, settings, rng)
            state, going = state.map(_State.after, latest), sorted({run.treatment for run in runs})
            for treatment in going:
                trees[treatment].append(latest[_Run(treatment)].scaled(scales[treatment].step))
            advance(1)
            if held_out and (done % min(_ROUNDS_BETWEEN_CHECKS, settings.patience) == 0 or done == settings.max_rounds):
                for treatment, losses in zip(going, state.map(_State.losses, going).sum().get(), strict=True):
                    if done - (best := int(np.argmin(losses))) >= settings.patience or done == settings.max_rounds:
                        del trees[treatment][best:]
                        runs = [run for run in runs if run.treatment != treatment]
            if not runs:
                break
    fits = zip(trees, scales, strict=True)
    return [TreeModel(binner, Trees.gather(own, 1), np.array([scale.constant])) for own, scale in fits]


def _runs_of(treatment: int, n_rows: float, held_out: float) -> list[_Run]:
    count = held_out and min(
        MAX_VALIDATION_RUNS, int(1 / held_out), math.ceil(ENOUGH_VALIDATION_ROWS / (held_out * n_rows))
    )
    return [_Run(treatment), *(_Run(treatment, at * held_out, (at + 1) * held_out) for at in range(int(count)))]


def _next_trees(
    state: Parts[_State], runs: Sequence[_Run], binner: Binner, settings: Boosting, rng: np.random.Generator
) -> dict[_Run, ValuedTree]:
    """Weights average 1, so the ridge is in rows."""
    ridge, n_features = max(settings.ridge_rows, 1e-6), math.ceil(settings.feature_share * len(binner))
    parameters = SplitParameters(
        SQUARED_ERROR,
        max_depth=settings.max_depth,
        min_rows_leaf=settings.min_rows_leaf,
        smoothing=ridge,
        exhaustive=False,
    )
    orders = [
        Order((run, seed, settings.row_share), seed, np.sort(rng.permutation(len(binner))[:n_features]))
        for run, seed in zip(runs, rng.integers(2**31, size=len(runs)).tolist(), strict=True)
    ]
    trees = {}
    for run, grown in zip(runs, grow_trees(state, orders, binner, parameters), strict=True):
        step = settings.learning_rate * grown.sums[:, :, SUM] / (grown.sums[:, :, WEIGHT] + ridge)
        trees[run] = ValuedTree.of(grown, step, grown.sums[:, 0, COUNT].copy())
    return trees


def fit_boosting(booster: UpliftBoosting, spread: Spread, seed: int) -> UpliftBoosting:
    outcome_seed, trees_seed = child_seeds(seed, 2)
    settings = spread.sample.ask(booster.plan, spread.n_rows)
    outcomes = spread.sample.ask(_Outcomes.learn, outcome_seed)
    effects = spread.parts.map(outcomes.effects)
    held_out = booster.validation_fraction if booster.early_stopping else 0.0
    models = boost_effects(effects, outcomes.binner, settings, held_out, trees_seed)
    booster = copy(booster)
    booster.keep(models)
    return booster


@dataclass(frozen=True, eq=False)
class _Outcomes:
    """With equal chances for all, a rough baseline and a shift for each arm will do. Otherwise errors could be bias."""

    binner: Binner
    model: CrossFit | QuickBaseline | None
    shifts: Floats

    @classmethod
    def learn(cls, sample: Part, seed: int) -> "_Outcomes":
        binned, none = Binned.learn(sample.features), np.zeros(sample.n_arms)
        if sample.propensity is not None:
            return cls(binned.binner, learn_outcomes(sample, seed), none)
        rough = cls(binned.binner, QuickBaseline.learn(sample, binned, sample.lots, seed, 1), none)
        residual = sample.weights() * (sample.y - rough._expected(sample, binned)[:, 0])
        return replace(rough, shifts=np.bincount(sample.arm, residual) / np.bincount(sample.arm, sample.weights()))

    def effects(self, part: Part) -> Effects:
        binned = Binned(self.binner, self.binner.transform(part.features))
        expected = self._expected(part, binned)
        return Effects.of(part, binned, lambda arm: Residuals.of(part, arm, expected))

    def _expected(self, part: Part, binned: Binned) -> Floats:
        if isinstance(self.model, CrossFit):
            return self.model.predict(part, shown_propensity(part))
        baseline = np.zeros(part.n_rows) if self.model is None else self.model.predict(binned, part.lots, 1)
        return np.add.outer(baseline, self.shifts)
