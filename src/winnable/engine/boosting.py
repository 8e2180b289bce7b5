"""Gradient boosting by Newton steps, for outcomes, propensities and effects alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from winnable import progress
from winnable.arrays import Array, Floats, Integers
from winnable.backend import Parts, whole
from winnable.data.schema import Features, Schema
from winnable.engine.binning import Binned
from winnable.engine.criteria import SQUARED_ERROR, SplitParameters
from winnable.engine.growing import Grower
from winnable.engine.histogram import COUNT, ENTRY, SUM, WEIGHT
from winnable.engine.jit import in_place_kernel
from winnable.engine.levelwise import TreeRequest, forget_entries, grow_levelwise
from winnable.engine.losses import LOSSES, Objective, best_constant, inverse_link, newton_entries
from winnable.engine.sampling import as_units, sample_rows
from winnable.engine.trees import TreeModel, Trees, ValuedTree
from winnable.parameters import child_seeds
from winnable.storable import require, storable
from winnable.threads import map_in_threads, stop_if_abandoned

# Threads meet, and a cluster adds up its losses, only this often.
_ROUNDS_BETWEEN_CHECKS = 10
# On the logit and log scales, a Newton step from a nearly certain prediction can be absurdly long.
_LONGEST_STEP = 4.0


@dataclass(frozen=True)
class Boosting:
    learning_rate: float = 0.1
    max_rounds: int = 500
    max_depth: int = 4
    min_rows_leaf: int = 20
    ridge_rows: float = 10.0  # each leaf is shrunk as if it had this many more average rows, of value 0
    row_share: float = 0.7
    feature_share: float = 1.0
    patience: int = 20  # rounds without a better held-out loss before stopping


@dataclass(frozen=True, eq=False)
class BoostingRows:
    """One partition of a run. Trees are grown on `train` and judged on `held_out`, both ascending uint32."""

    binned: Binned
    objective: Objective
    train: Integers
    held_out: Integers
    row_keys: Integers  # each row's number among all partitions, by which it is drawn; empty if there is only one


class _Scored:
    """A partition's rows after some trees, and their held-out loss after 0 trees, 1 tree, and so on."""

    def __init__(
        self, rows: BoostingRows, start: Floats | float, trees: tuple[ValuedTree, ...] = (), score: Floats | None = None
    ) -> None:
        self.rows, self.binned, self._start, self._trees, self._score = rows, rows.binned, start, trees, score
        self.losses = [rows.objective.total_loss(self._scores(), rows.held_out)]

    def __sizeof__(self) -> int:
        """Enough that Dask sends work to these rows, and not the rows to the work."""
        return self.binned.X_binned.nbytes + 8 * self.binned.n_rows

    def _scores(self) -> Floats:
        if (score := self._score) is None:
            score = np.full(self.binned.n_rows, self._start, dtype=np.float64)
            for tree in self._trees:
                self._add(tree, score)
            self._score = score
        return score

    def _add(self, tree: ValuedTree, score: Floats) -> None:
        for rows in (self.rows.train, self.rows.held_out):
            _add_values(score, rows, tree.leaves(self.binned.X_binned, rows), tree.value)

    def entries(self, draw: tuple[int, float]) -> Array:
        seed, share = draw
        rows = sample_rows(self.rows.train, self.rows.row_keys, seed, 0.0, share)
        entries = np.empty(len(rows), dtype=ENTRY)
        newton_entries(self.rows.objective, self._scores(), rows, entries)
        return entries

    def plus(self, tree: ValuedTree) -> "_Scored":
        """The scores are handed on and not copied. If a cluster runs this task again, they are added up anew."""
        score, self._score = self._scores(), None
        forget_entries(self)
        self._add(tree, score)
        after = _Scored(self.rows, self._start, (*self._trees, tree), score)
        after.losses[:0] = self.losses
        return after


class PartitionedRun:
    """One sequence of trees (Friedman 2001), each fitted by a Newton step (Chen and Guestrin 2016).

    With `start`, every row's score from another model, the trees learn only what that model missed.
    With `features`, they split on no others.
    """

    def __init__(
        self,
        rows: Parts[BoostingRows],
        settings: Boosting,
        seed: int,
        *,
        start: Parts[Floats] | None = None,
        features: Integers | None = None,
    ) -> None:
        self._settings, self._rng = settings, np.random.default_rng(seed)
        self.binner, self._loss, self._scale = rows.first().ask(
            lambda own: (own.binned.binner, own.objective.loss, own.objective.scale)
        )
        self._features = np.arange(len(self.binner)) if features is None else features
        constant, row_hessian = best_constant(rows.map(lambda own: (own.objective, own.train)))
        self.intercept = constant if start is None else 0.0
        self._ridge = max(settings.ridge_rows, 1e-6) * row_hessian
        self._parameters = SplitParameters(
            SQUARED_ERROR,
            max_depth=settings.max_depth,
            min_rows_leaf=settings.min_rows_leaf,
            smoothing=self._ridge,
            exhaustive=False,
        )
        self._grower = Grower(rows.first().get().binned, self._parameters) if rows.is_whole else None
        self._scored = rows.map(_Scored, constant if start is None else start)
        self.trees: list[ValuedTree] = []

    @property
    def losses(self) -> Floats:
        """Held out, after 0 trees, 1 tree, and so on."""
        return self._scored.map(lambda own: np.array(own.losses)).sum().get()

    def advance(self, rounds: int, advance: progress.Advance | None = None) -> None:
        for _ in range(rounds):
            stop_if_abandoned()
            self.trees.append(self._next_tree())
            self._scored = self._scored.map(_Scored.plus, self.trees[-1])
            if advance:
                advance(1)

    def model(self, rounds: int) -> TreeModel:
        """The first `rounds` trees."""
        return average_runs([self], rounds)

    def _next_tree(self) -> ValuedTree:
        settings, seed = self._settings, int(self._rng.integers(2**31))
        n_features = math.ceil(settings.feature_share * len(self._features))
        features, draw = np.sort(self._rng.permutation(self._features)[:n_features]), (seed, settings.row_share)
        if self._grower:
            grown = self._grower.grow(self._scored.first().get().entries(draw), seed, features)
        else:
            (grown,) = grow_levelwise(self._scored, [TreeRequest(draw, seed, features)], self.binner, self._parameters)
        step = grown.sums[:, :, SUM] / (grown.sums[:, :, WEIGHT] + self._ridge)
        if self._loss != LOSSES["squared"]:
            step = np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
        return ValuedTree.of(grown, settings.learning_rate * self._scale * step, grown.sums[:, 0, COUNT].copy())


class BoostingRun(PartitionedRun):
    """A run on rows in memory."""

    def __init__(
        self,
        binned: Binned,
        objective: Objective,
        settings: Boosting,
        train: Integers,
        held_out: Integers,
        seed: int,
        *,
        start: Floats | None = None,
        features: Integers | None = None,
    ) -> None:
        rows = whole(BoostingRows(binned, objective, train, held_out, as_units(None)))
        super().__init__(rows, settings, seed, start=None if start is None else whole(start), features=features)
        self.held_out = held_out


@in_place_kernel
def _add_values(score: Floats, rows: Integers, leaves: Integers, value: Floats) -> None:
    for index in range(len(rows)):
        score[rows[index]] += value[leaves[index], 0]


def boost_together(runs: Sequence[PartitionedRun], settings: Boosting, n_jobs: int | None = 1) -> int:
    """Advance runs in step until their summed held-out loss stops falling. Returns the best number of rounds."""
    done = best = 0
    while done < settings.max_rounds and done - best < settings.patience:
        rounds = min(_ROUNDS_BETWEEN_CHECKS, settings.patience, settings.max_rounds - done)
        map_in_threads(partial(PartitionedRun.advance, rounds=rounds), runs, n_jobs)
        done += rounds
        best = int(np.argmin(np.sum([run.losses for run in runs], axis=0)))
    return best


def average_runs(runs: Sequence[PartitionedRun], rounds: int) -> TreeModel:
    trees = [tree.scaled(1 / len(runs)) for run in runs for tree in run.trees[:rounds]]
    intercept = np.mean([run.intercept for run in runs], keepdims=True)
    return TreeModel(runs[0].binner, Trees.gather(trees, 1), intercept)


@storable("Booster")
@dataclass(frozen=True, eq=False)
class Booster:
    """Boosted trees and the link that turns their sum into a mean."""

    model: TreeModel
    loss: str

    def __post_init__(self) -> None:
        require(isinstance(self.model, TreeModel) and self.loss in LOSSES, "a booster is malformed")

    def predict(self, features: Features, n_jobs: int | None = 1) -> Floats:
        return inverse_link(self.loss, self.model.predict(features, n_jobs)[:, 0])

    def check(self, schema: Schema) -> None:
        self.model.check(schema, 1)


def fifths(n_rows: int, unit: Integers | None, seed: int) -> Integers:
    """Which of five random folds each row's unit is in."""
    _, group = np.unique(unit, return_inverse=True) if unit is not None else (None, np.arange(n_rows))
    return (np.random.default_rng(seed).permutation(group.max() + 1) % 5)[group]


def boost(
    binned: Binned,
    objective: Objective,
    settings: Boosting,
    seed: int,
    *,
    unit: Integers | None = None,
    n_runs: int = 1,
    n_jobs: int | None = 1,
) -> TreeModel:
    """The average of up to five runs, each with a different fifth of the units held out to stop it early."""
    split_seed, *seeds = child_seeds(seed, n_runs + 1)
    part = fifths(binned.n_rows, unit, split_seed)
    runs = []
    for index, run_seed in enumerate(seeds):
        held_out = (part == index) & part.any()
        train, judged = (np.flatnonzero(mask).astype(np.uint32) for mask in (~held_out, held_out))
        runs.append(BoostingRun(binned, objective, settings, train, judged, run_seed))
    return average_runs(runs, boost_together(runs, settings, n_jobs))


def fit_booster(
    features: Features,
    target: Floats,
    weight: Floats | None = None,
    *,
    loss: str = "squared",
    seed: int,
    unit: Integers | None = None,
    n_jobs: int | None = 1,
) -> Booster:
    """A model of the target's mean with nothing to tune. `loss` is "squared", "logistic" or "poisson"."""
    n_rows = features.n_rows
    settings = Boosting(min_rows_leaf=int(np.clip(math.sqrt(n_rows) / 3, 3, 200)))
    # On few rows one held-out fifth is too noisy to stop by, and too much to leave out of the model.
    n_runs = 5 if n_rows < 10_000 else 2 if n_rows < 50_000 else 1
    binned, objective = Binned.learn(features, n_jobs=n_jobs), Objective.of(loss, target, weight)
    return Booster(boost(binned, objective, settings, seed, unit=unit, n_runs=n_runs, n_jobs=n_jobs), loss)
