"""Growing a forest's trees: which rows each one sees, and what its leaves then say."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from threading import local

import numpy as np

from winnable import progress
from winnable.arrays import Array, Floats, Integers
from winnable.backend import Parts
from winnable.engine.binning import Binned
from winnable.engine.criteria import SplitParameters
from winnable.engine.growing import Grower, GrownTree
from winnable.engine.histogram import COUNT, SQUARES, SUM, WEIGHT
from winnable.engine.leaves import node_uplift, sum_by_node
from winnable.engine.levelwise import TreeRequest, forget_entries, grow_levelwise
from winnable.engine.sampling import sample_rows, sample_two_sets
from winnable.engine.trees import ValuedTree
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads
from winnable.uplift.tree.base import TreeInputs

# On a cluster, more trees at once need fewer round trips, but each holds 16 bytes for every row that it drew.
_ENTRIES_A_ROW, _TREES_AT_ONCE = 2, 20


@dataclass(frozen=True)
class Sampling:
    """Trees come in bags of `bag_size`. With more than one, a bag's trees all draw from the same half of the units."""

    n_trees: int
    share: float
    honest: bool
    bag_size: int

    @property
    def splitting_share(self) -> float:
        return self.share / (2 if self.honest else 1)

    def seeds(self, seed: int) -> list[tuple[int, int]]:
        """Each tree's bag seed and own seed."""
        seeds = child_seeds(seed, 2 * self.n_trees)
        return [(seeds[2 * (index // self.bag_size)], seeds[2 * index + 1]) for index in range(self.n_trees)]

    def unseen(self, rows: Integers, unit: Integers, bag_seed: int, tree_seed: int) -> Integers:
        """Rows that played no part in a tree."""
        if self.bag_size > 1:
            return sample_rows(rows, unit, bag_seed, 0.5, 1.0)
        return sample_rows(rows, unit, tree_seed, self.share, 1.0)


@dataclass(frozen=True, eq=False)
class GrownForest:
    trees: tuple[ValuedTree, ...]  # each one's values are uplifts, in the outcome's units
    importance: Floats  # by feature
    leaf_noise: Floats  # by output


# A tree with its values, the importance that it gives each feature, and the variance of its leaves' uplifts.
FilledTree = tuple[ValuedTree, Floats, Floats]


@dataclass(frozen=True, eq=False)
class ForestJob:
    """Some rows, ready to grow trees on. They may be one partition of many."""

    binned: Binned
    inputs: TreeInputs
    unit: Integers
    parameters: SplitParameters
    sampling: Sampling

    @property
    def everyone(self) -> Integers:
        return np.arange(self.binned.n_rows, dtype=np.uint32)

    def root_sums(self) -> Floats:
        return self.sums(GrownTree.allocate(1, 1), self.everyone)

    def grow_depth_first(self, seed: int, n_jobs: int | None, advance: progress.Advance) -> GrownForest:
        """For rows in memory: a thread grows a tree from start to finish."""
        everyone, root_sums, per_thread = self.everyone, self.root_sums(), local()

        def grow_tree(seeds: tuple[int, int]) -> FilledTree:
            if not hasattr(per_thread, "grower"):
                per_thread.grower = Grower(self.binned, self.parameters)
            splitting, estimating = self.draw(everyone, *seeds)
            grown = per_thread.grower.grow(self.inputs.splitting.entries(splitting), seeds[1] + 1)
            if estimating is splitting and self.inputs.estimating is self.inputs.splitting:
                sums = grown.sums.reshape(len(grown.sums), -1, self.parameters.n_arms, 4)
            else:
                sums = self.sums(grown, estimating)
            advance(1)
            return self.fill(grown, sums, root_sums)

        return self.gather(map_in_threads(grow_tree, self.sampling.seeds(seed), n_jobs))

    def entries(self, seeds: tuple[int, int]) -> Array:
        return self.inputs.splitting.entries(*self.draw(self.everyone, *seeds, halves=[0]))

    def leaf_sums(self, trees: Sequence[GrownTree], seeds: Sequence[tuple[int, int]]) -> list[Floats]:
        forget_entries(self)
        everyone = self.everyone
        return [self.sums(tree, *self.draw(everyone, *own, halves=[1])) for tree, own in zip(trees, seeds, strict=True)]

    def fill(self, grown: GrownTree, sums: Floats, root_sums: Floats) -> FilledTree:
        """`sums` are those of the rows that fill the leaves, and `root_sums` those of all rows."""
        overall = node_uplift(root_sums, np.zeros(1, dtype=np.uint32), np.zeros(1))[0]
        uplift = node_uplift(sums, grown.left, overall)
        cover = grown.sums[:, : self.parameters.n_arms, WEIGHT].sum(axis=1)
        tree = ValuedTree.of(grown, uplift.reshape(len(uplift), -1) * self.inputs.scale, cover)
        return tree, self._importance(grown, uplift, cover), _leaf_noise(sums[grown.is_leaf])

    def gather(self, filled: Iterable[FilledTree]) -> GrownForest:
        trees, importance, noise = zip(*filled, strict=True)
        return GrownForest(trees, np.sum(importance, axis=0), np.mean(noise, axis=0) * self.inputs.scale**2)

    def draw(self, rows: Integers, bag_seed: int, tree_seed: int, halves: Sequence[int] = (0, 1)) -> list[Integers]:
        """The rows that choose a tree's splits (half 0), and those that fill its leaves (half 1)."""
        share = self.sampling.share
        if self.sampling.bag_size > 1:
            rows, share = sample_rows(rows, self.unit, bag_seed, 0.0, 0.5), 2 * share
        if not self.sampling.honest:
            return [sample_rows(rows, self.unit, tree_seed, 0.0, share)] * len(halves)
        both = sample_two_sets(rows, self.unit, tree_seed, 0.0, share / 2, share)
        return [both[half] for half in halves]

    def sums(self, grown: GrownTree, rows: Integers) -> Floats:
        n_classes, n_arms = self.inputs.leaf_classes, self.parameters.n_arms
        return sum_by_node(grown, self.binned.X_binned, rows, self.inputs.estimating, (n_classes, n_arms))

    def _importance(self, grown: GrownTree, uplift: Floats, cover: Floats) -> Floats:
        """The variance in uplift that each feature's splits explain.

        A split's contrast on the rows that chose it is multiplied by its contrast on the rows that fill the
        leaves. In an honest tree these are different rows, so a split on noise counts for nothing on average.
        """
        inner = np.flatnonzero(~grown.is_leaf)
        left = grown.left[inner]
        chosen = uplift
        if self.inputs.split_classes == self.inputs.leaf_classes:
            chosen = node_uplift(grown.sums.reshape(*uplift.shape[:2], -1, 4), grown.left, np.zeros(1))
        agreement = ((chosen[left] - chosen[left + 1]) * (uplift[left] - uplift[left + 1])).sum(axis=(1, 2))
        explained = agreement * cover[left] * cover[left + 1] / (cover[inner] * cover[0])
        return np.asarray(np.bincount(grown.feature[inner], explained, minlength=len(self.binned.binner)), dtype=float)


def grow_forest(jobs: Parts[ForestJob], seed: int, n_jobs: int | None) -> GrownForest:
    """All rows choose the splits and fill the leaves, wherever they are."""
    first = jobs.first()
    sampling, parameters, binner = first.ask(lambda job: (job.sampling, job.parameters, job.binned.binner))
    with progress.task("Growing trees", sampling.n_trees) as advance:
        if jobs.is_whole:
            return first.get().grow_depth_first(seed, n_jobs, advance)
        seeds, features = sampling.seeds(seed), np.arange(len(binner))
        requests = [TreeRequest(own, own[1] + 1, features) for own in seeds]
        at_once = int(min(_ENTRIES_A_ROW / sampling.splitting_share, _TREES_AT_ONCE))
        grown = grow_levelwise(jobs, requests, binner, parameters, at_once, advance)
    root_sums, batches = jobs.map(ForestJob.root_sums).sum(), []
    for start in range(0, len(grown), _TREES_AT_ONCE):
        trees = grown[start : start + _TREES_AT_ONCE]
        shapes = [tree._replace(sums=tree.sums[:0]) for tree in trees]
        sums = jobs.map(ForestJob.leaf_sums, shapes, seeds[start : start + _TREES_AT_ONCE]).sum()
        batches.append(first.then(_fill_trees, trees, sums, root_sums))
    return first.ask(lambda job, *filled: job.gather(chain(*filled)), *batches)


def _fill_trees(job: ForestJob, trees: list[GrownTree], sums: list[Floats], root_sums: Floats) -> list[FilledTree]:
    return [job.fill(tree, own, root_sums) for tree, own in zip(trees, sums, strict=True)]


def _leaf_noise(sums: Floats) -> Floats:
    """The variance of a leaf's uplift, by output, averaged over the rows in the leaves."""
    count, weight = sums[..., COUNT], np.maximum(sums[..., WEIGHT], np.finfo(float).tiny)
    by_arm = (sums[..., SQUARES] / weight - (sums[..., SUM] / weight) ** 2) / np.maximum(count - 1, 1)
    by_leaf = (by_arm[..., 1:] + by_arm[..., :1]).reshape(len(sums), -1)
    size = count[:, 0].sum(axis=1)
    return np.asarray(size @ by_leaf / max(size.sum(), 1))
