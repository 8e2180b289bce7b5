"""Gradient boosting by Newton steps, for outcomes, propensities and effects alike."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from winnable import progress
from winnable.arrays import Array, Floats, Integers
from winnable.backend import Parts, States, whole
from winnable.data.schema import Features, Schema
from winnable.engine.binning import Binned, Binner
from winnable.engine.criteria import SQUARED_ERROR, SplitParameters
from winnable.engine.growing import Grower
from winnable.engine.histogram import COUNT, ENTRY, SUM, WEIGHT, empty_sample, sample_of
from winnable.engine.jit import in_place_kernel
from winnable.engine.levelwise import TreeRequest, forget_entries, grow_subtracting
from winnable.engine.losses import LOSSES, Objective, best_constant, inverse_link, newton_entries
from winnable.engine.sampling import as_units, sample_rows
from winnable.engine.trees import TreeModel, Trees, ValuedTree
from winnable.parameters import child_seeds
from winnable.storable import require, storable
from winnable.threads import map_in_threads, row_blocks, stop_if_abandoned

# Threads meet, and a cluster reports its trees, only this often.
_ROUNDS_BETWEEN_CHECKS = 10
# On the logit and log scales, a Newton step from a nearly certain prediction can be absurdly long.
_LONGEST_STEP = 4.0
# Arrays for this many rows stay under 128 KiB. On Dask's workers, malloc gets larger ones afresh from the system.
_BLOCK_ROWS = 32_000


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
    """A partition's rows with their scores so far, and their held-out loss after 0 trees, 1 tree, and so on."""

    def __init__(self, rows: BoostingRows, start: Floats | float, trees: Sequence[ValuedTree]) -> None:
        self.rows, self.binned, self._score = rows, rows.binned, np.full(rows.binned.n_rows, start, dtype=np.float64)
        self.losses = [rows.objective.total_loss(self._score, rows.held_out)]
        for tree in trees:
            self.add(tree)

    def entries(self, draw: tuple[int, float]) -> Array:
        entries, count = np.empty(len(self.rows.train), dtype=ENTRY), 0
        for drawn in self._draw(*draw):
            newton_entries(self.rows.objective, self._score, drawn, entries[count:])
            count += len(drawn)
        return entries[:count]

    def sample(self, draw: tuple[int, float]) -> Array:
        """For a partition. Each tree's overwrites the last, since fresh memory costs a worker as much as counting."""
        (sample, entries), count = self._memory, 0
        for drawn in self._draw(*draw):
            newton_entries(self.rows.objective, self._score, drawn, entries)
            count += len(sample_of(entries[: len(drawn)], self.binned.X_binned, out=sample[count:]))
        return sample[:count]

    @cached_property
    def _memory(self) -> tuple[Array, Array]:
        """Pages that are never written take no room."""
        return empty_sample(len(self.rows.train), len(self.binned.binner)), np.empty(_BLOCK_ROWS, dtype=ENTRY)

    def _draw(self, seed: int, share: float) -> Iterator[Integers]:
        train, keys = self.rows.train, self.rows.row_keys
        return (sample_rows(train[block], keys, seed, 0.0, share) for block in row_blocks(len(train), _BLOCK_ROWS))

    def add(self, tree: ValuedTree) -> None:
        forget_entries(self)
        for rows in (self.rows.train, self.rows.held_out):
            for block in row_blocks(len(rows), _BLOCK_ROWS):
                _add_values(self._score, rows[block], tree.leaves(self.binned.X_binned, rows[block]), tree.value)
        self.losses.append(self.rows.objective.total_loss(self._score, self.rows.held_out))

    def all_losses(self) -> Floats:
        return np.array(self.losses)


@dataclass(frozen=True, eq=False)
class _Steps:
    """How each tree of a run is grown and valued. Only rows in memory have a `grower`."""

    binner: Binner
    parameters: SplitParameters
    longest: float
    factor: float
    grower: Grower | None

    def take(self, states: States[_Scored], requests: Sequence[TreeRequest]) -> tuple[list[ValuedTree], Floats]:
        """The new trees, and all the held-out losses so far."""
        trees = []
        for request in requests:
            stop_if_abandoned()
            if self.grower:
                draw, seed, features = request
                grown = self.grower.grow(states.map(_Scored.entries, draw).first().get(), seed, features)
            else:
                grown = grow_subtracting(states, request, self.binner, self.parameters)
            step = grown.sums[:, :, SUM] / (grown.sums[:, :, WEIGHT] + self.parameters.smoothing)
            value = self.factor * np.clip(step, -self.longest, self.longest)
            trees.append(ValuedTree.of(grown, value, grown.sums[:, 0, COUNT].copy()))
            states.change(_Scored.add, trees[-1])
        return trees, states.map(_Scored.all_losses).sum().get()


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
        self.binner, loss, scale = rows.first().ask(
            lambda own: (own.binned.binner, own.objective.loss, own.objective.scale)
        )
        self._features = np.arange(len(self.binner)) if features is None else features
        constant, row_hessian = best_constant(rows.map(lambda own: (own.objective, own.train)))
        self.intercept = constant if start is None else 0.0
        parameters = SplitParameters(
            SQUARED_ERROR,
            max_depth=settings.max_depth,
            min_rows_leaf=settings.min_rows_leaf,
            smoothing=max(settings.ridge_rows, 1e-6) * row_hessian,
            exhaustive=False,
        )
        grower = Grower(rows.first().get().binned, parameters) if rows.is_whole else None
        longest = math.inf if loss == LOSSES["squared"] else _LONGEST_STEP
        self._steps = _Steps(self.binner, parameters, longest, settings.learning_rate * scale, grower)
        trees: list[ValuedTree] = []
        self.trees, self._run = trees, rows.keep(_Scored, lambda: (constant if start is None else start, trees))
        # Held out, after 0 trees, 1 tree, and so on.
        self.losses: Floats = self._run(self._steps.take, [])[1]

    def advance(self, rounds: int, advance: progress.Advance | None = None) -> None:
        for batch in row_blocks(rounds, _ROUNDS_BETWEEN_CHECKS):
            trees, self.losses = self._run(self._steps.take, [self._request() for _ in range(rounds)[batch]])
            self.trees += trees
            if advance:
                advance(len(trees))

    def model(self, rounds: int) -> TreeModel:
        """The first `rounds` trees."""
        return average_runs([self], rounds)

    def _request(self) -> TreeRequest:
        seed, n_features = int(self._rng.integers(2**31)), math.ceil(self._settings.feature_share * len(self._features))
        features = np.sort(self._rng.permutation(self._features)[:n_features])
        return TreeRequest((seed, self._settings.row_share), seed, features)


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
