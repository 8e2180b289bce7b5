"""Growing a forest's trees: which rows each one sees, and what its leaves then say."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from threading import local

import numpy as np

from winnable import progress
from winnable.arrays import Array, Floats, Integers
from winnable.backend import Item, Parts, Remote
from winnable.engine.binning import Binned
from winnable.engine.criteria import SplitParameters
from winnable.engine.growing import Grower, GrownTree
from winnable.engine.histogram import COUNT, SQUARES, SUM, WEIGHT, sample_of
from winnable.engine.leaves import Responses, node_uplift, sum_by_node
from winnable.engine.levelwise import TreeRequest, forget_entries, grow_levelwise
from winnable.engine.sampling import sample_rows, sample_two_sets
from winnable.engine.trees import ValuedTree
from winnable.parameters import child_seeds
from winnable.threads import map_in_threads, row_blocks
from winnable.uplift.tree.base import TreeInputs

# On a cluster, more trees at once need fewer round trips, but each holds a copy of every row that it drew.
_COPIES_A_ROW, _TREES_AT_ONCE = 1, 20
# Binned rows up to this size are copied to every worker. Their histograms would be several times as many bytes.
MOST_COPIED_BYTES = 128 * 1024**2
# Few enough to keep many workers busy to the end, and enough to repay the cost of a task.
_TREES_A_TASK = 2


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

    @classmethod
    def joined(cls, jobs: list["ForestJob"]) -> "ForestJob":
        """The rows of neighbouring partitions as one."""

        def join(responses: Iterable[Responses]) -> Responses:
            return Responses(*map(np.concatenate, zip(*responses, strict=True)))

        first, inputs = jobs[0], jobs[0].inputs
        splitting = estimating = join(job.inputs.splitting for job in jobs)
        if inputs.estimating is not inputs.splitting:
            estimating = join(job.inputs.estimating for job in jobs)
        return replace(
            first,
            binned=Binned(first.binned.binner, np.concatenate([job.binned.X_binned for job in jobs])),
            inputs=replace(inputs, splitting=splitting, estimating=estimating),
            unit=np.concatenate([job.unit for job in jobs]),
        )

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in (self.binned.X_binned, self.unit, *self.inputs.estimating))

    def grow_depth_first(
        self,
        seeds: Sequence[tuple[int, int]],
        root_sums: Floats,
        n_jobs: int | None = 1,
        advance: progress.Advance | None = None,
    ) -> list[FilledTree]:
        """For all the rows in one place: a thread grows a tree from start to finish."""
        everyone, per_thread = self.everyone, local()

        def grow_tree(own: tuple[int, int]) -> FilledTree:
            if not hasattr(per_thread, "grower"):
                per_thread.grower = Grower(self.binned, self.parameters)
            splitting, estimating = self.draw(everyone, *own)
            grown = per_thread.grower.grow(self.inputs.splitting.entries(splitting), own[1] + 1)
            if estimating is splitting and self.inputs.estimating is self.inputs.splitting:
                sums = grown.sums.reshape(len(grown.sums), -1, self.parameters.n_arms, 4)
            else:
                sums = self.sums(grown, estimating)
            if advance:
                advance(1)
            return self.fill(grown, sums, root_sums)

        return map_in_threads(grow_tree, seeds, n_jobs)

    def sample(self, seeds: tuple[int, int]) -> Array:
        entries = self.inputs.splitting.entries(*self.draw(self.everyone, *seeds, halves=[0]))
        return sample_of(entries, self.binned.X_binned)

    def leaf_sums(self, trees: Sequence[GrownTree], seeds: Sequence[tuple[int, int]]) -> list[Floats]:
        forget_entries(self)
        everyone = self.everyone
        return [self.sums(tree, *self.draw(everyone, *own, halves=[1])) for tree, own in zip(trees, seeds, strict=True)]

    def fill(self, grown: GrownTree, sums: Floats, root_sums: Floats) -> FilledTree:
        """`sums` are those of the rows that fill the leaves, and `root_sums` those of all rows."""
        overall = np.zeros(1)
        if not sums[0, ..., COUNT].all():
            overall = node_uplift(root_sums, np.zeros(1, dtype=np.uint32), overall)[0]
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
    """All rows choose the splits and fill the leaves. The route never depends on the workers."""
    job, sampling = jobs.first(), jobs.first().ask(lambda own: own.sampling)
    seeds = sampling.seeds(seed)
    with progress.task("Growing trees", len(seeds)) as advance:
        if jobs.is_whole:
            filled = job.ask(ForestJob.grow_depth_first, seeds, job.ask(ForestJob.root_sums), n_jobs, advance)
        elif jobs.map(lambda own: own.n_bytes).sum().get() > MOST_COPIED_BYTES:
            filled = _grow_from_sums(jobs, seeds, advance)
        else:
            tasks = [jobs.beside(_batches(own, _TREES_A_TASK)) for own in _batches(seeds, _TREES_AT_ONCE)]
            job = jobs.combine(ForestJob.joined)
            del jobs
            filled = _grow_on_copies(job, tasks, advance)
    return job.ask(ForestJob.gather, filled)


def _batches(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[rows] for rows in row_blocks(len(items), size)]


def _grow_on_copies(
    job: Remote[ForestJob], tasks: list[Parts[Sequence[tuple[int, int]]]], advance: progress.Advance
) -> list[FilledTree]:
    """Each worker fetches the rows once, and grows whole trees as one machine does."""
    root_sums, filled = job.ask(ForestJob.root_sums), []
    for started in [own.map(lambda seeds, rows: rows.grow_depth_first(seeds, root_sums), job) for own in tasks]:
        filled += (trees := list(chain(*started.get())))
        advance(len(trees))
    return filled


def _grow_from_sums(
    jobs: Parts[ForestJob], seeds: list[tuple[int, int]], advance: progress.Advance
) -> list[FilledTree]:
    """The rows stay where they are, and only histograms move."""
    first = jobs.first()
    sampling, parameters, binner = first.ask(lambda job: (job.sampling, job.parameters, job.binned.binner))
    requests = [TreeRequest(own, own[1] + 1, np.arange(len(binner))) for own in seeds]
    at_once = int(min(_COPIES_A_ROW / sampling.splitting_share, _TREES_AT_ONCE))
    grown = grow_levelwise(jobs, requests, binner, parameters, at_once, advance)
    root_sums, batches = jobs.map(ForestJob.root_sums).sum(), []
    for trees, own_seeds in zip(_batches(grown, _TREES_AT_ONCE), _batches(seeds, _TREES_AT_ONCE), strict=True):
        shapes = [tree._replace(sums=tree.sums[:0]) for tree in trees]
        batches.append(
            first.then(_fill_trees, trees, jobs.map(ForestJob.leaf_sums, shapes, own_seeds).sum(), root_sums)
        )
    return [tree for batch in batches for tree in batch.get()]


def _fill_trees(job: ForestJob, trees: list[GrownTree], sums: list[Floats], root_sums: Floats) -> list[FilledTree]:
    return [job.fill(tree, own, root_sums) for tree, own in zip(trees, sums, strict=True)]


def _leaf_noise(sums: Floats) -> Floats:
    """The variance of a leaf's uplift, by output, averaged over the rows in the leaves."""
    count, weight = sums[..., COUNT], np.maximum(sums[..., WEIGHT], np.finfo(float).tiny)
    by_arm = (sums[..., SQUARES] / weight - (sums[..., SUM] / weight) ** 2) / np.maximum(count - 1, 1)
    by_leaf = (by_arm[..., 1:] + by_arm[..., :1]).reshape(len(sums), -1)
    size = count[:, 0].sum(axis=1)
    return np.asarray(size @ by_leaf / max(size.sum(), 1))
