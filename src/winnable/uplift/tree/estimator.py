"""The uplift tree of Rzepakowski and Jaroszewicz."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Floats, Label
from winnable.data.experiment import Experiment
from winnable.engine.binning import FIRST_CATEGORY_BIN, MAX_BINS, Binned
from winnable.engine.criteria import DIVERGENCES, UPLIFT_CRITERIA, SplitParameters
from winnable.errors import InputError, quoted, warn
from winnable.formula import Formula
from winnable.parameters import RandomState, check_choice, check_flag, check_integer, integer_or_auto, resolve_seed
from winnable.storable import require, storable
from winnable.uplift.tree.base import ClassUpliftTrees, split_parameters
from winnable.uplift.tree.classical import check_one_group
from winnable.uplift.tree.growing import TreeJob
from winnable.uplift.tree.nodes import NodeFigures, importance_by_feature
from winnable.uplift.tree.pruning import PRUNING_RULES
from winnable.uplift.tree.view import TreeView, draw_tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@storable("UpliftTree")
class UpliftTree(ClassUpliftTrees):
    """The uplift decision tree (Rzepakowski and Jaroszewicz, 2012), whose splits set apart rows with different effects.

    A leaf's value is its treated rows' mean outcome minus its control rows'.

    Parameters
    ----------
    criterion : {"auto", "kl", "euclidean", "chi2", "ddp", "significance", "variance"}
        "auto" is "variance", which weighs a difference in uplift against its noise. It is "kl" where another
        setting calls for a divergence: `gain_ratio`, `classical`, or a `smoothing` other than 1.
    gain_ratio : bool
        For "kl", "euclidean" and "chi2": choose splits by the gain ratio instead of the gain.
    smoothing : float
        For the same three: the rows added to each class when splits are scored. 1 is Laplace's correction.
    multiway : bool
        Give each category that can fill a leaf a branch of its own. The others share one.
    prune : {"squared_error", "sign", None}
        What a subtree must do better than its root, on rows that did not choose it: estimate the uplift, or
        get its sign right.
    max_depth : int or None
        The most splits from the root to a leaf. None sets no limit.
    min_samples_leaf : int or "auto"
        The fewest rows in a leaf, among those that choose the splits. "auto" grows with their square root.
    min_samples_arm : int or "auto"
        The fewest such rows from each arm. "auto" is half of the smallest arm's share of a leaf.
    honest : bool
        Half of the units shape the tree, and the other half give its figures, which are then evidence.
    classical : bool
        Grow an ordinary classification tree on one group, with no control. It predicts probabilities, not uplift.
    n_jobs : int, optional
        Threads. The default is every core that the process may use.
    control : label, optional
        The control arm. It may be left out only for 0/1 or boolean arms.
    positive : label, optional
        The outcome that counts as a success, where that is not 1, True or "yes".
    assignment : {"check", "random", "observational"}, default "check"
        Stop if a feature predicts the arm, trust the randomization, or correct with estimated propensities.
    vouch : sequence of str, default ()
        Columns that all but restate the outcome, and that you know were measured before treatment.
    random_state : int, optional
        Fixes the result, on any number of threads.
    """

    figures_: NodeFigures

    def __init__(
        self,
        criterion: str = "auto",
        *,
        gain_ratio: bool = False,
        smoothing: float = 1.0,
        multiway: bool = False,
        prune: str | None = "squared_error",
        max_depth: int | None = 6,
        min_samples_leaf: int | str = "auto",
        min_samples_arm: int | str = "auto",
        honest: bool = True,
        classical: bool = False,
        n_jobs: int | None = None,
        control: Label | None = None,
        positive: Label | None = None,
        assignment: str = "check",
        vouch: Sequence[str] = (),
        random_state: RandomState = None,
    ) -> None:
        self.criterion = criterion
        self.gain_ratio = gain_ratio
        self.smoothing = smoothing
        self.multiway = multiway
        self.prune = prune
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.min_samples_arm = min_samples_arm
        self.honest = honest
        self.classical = classical
        self.n_jobs = n_jobs
        self.control = control
        self.positive = positive
        self.assignment = assignment
        self.vouch = vouch
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any = None,
        sample_weight: Any = None,
        propensity: Any = None,
        unit: Any = None,
        strata: Any = None,
        adjust_for: Any = None,
        count: Any = None,
        population: str | None = None,
    ) -> Self:
        """Learn uplift from an experiment.

        Parameters
        ----------
        X : table or array
            The features: a pandas, polars, Arrow or Dask table, or an array.
        y : array-like or str
            The outcome. This and the arguments that follow are values, or the name of a column of X, which is then
            no feature.
        treatment : array-like or str
            Each row's arm. Only a classical tree can do without it.
        sample_weight : array-like or str, optional
            Sampling weights.
        propensity : array-like, table, str or list of str, optional
            The probability of treatment or, with several treatments, one column an arm.
        unit : array-like or str, optional
            The group that was randomized, if rows were not.
        strata : array-like, table, str or list of str, optional
            The groups within which the arms were drawn. A named column with up to 50 values stays a feature.
        adjust_for : array-like, table, str or list of str, optional
            Columns that came before treatment. They are adjusted for, and are not needed at scoring.
        count : array-like or str, optional
            The number of independent people that each row stands for.
        population : {"all", "treated", "overlap"}, optional
            Where propensities differ, the rows that the model should fit best. The default is all.

        Returns
        -------
        self
            The fitted estimator.
        """
        roles = {"treatment": treatment, "sample_weight": sample_weight, "propensity": propensity, "unit": unit}
        design = {"strata": strata, "adjust_for": adjust_for, "count": count, "population": population}
        check_flag("classical", self.classical)
        if not self.classical:
            return super().fit(X, y, **roles, **design)
        if given := [name for name, value in design.items() if value is not None]:
            raise InputError(f"A classical tree has no arms to compare, so it takes no {given[0]}. Leave that out.")
        # With one group there is no assignment to settle.
        return self.fit_experiment(check_one_group(X, y, self.positive, roles), resolve_seed(self.random_state))

    def nodes(self) -> pd.DataFrame:
        """The whole tree as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each node, root first: its place, its condition, its split's gain and ratio, and its figures.
            `is_evidence` marks figures that have an interval, from rows that chose neither the splits nor the pruning.
        """
        return self._view().table()

    def rules(self) -> str:
        """The leaves as rules that people can read.

        Returns
        -------
        str
            Each leaf's conditions, uplift, interval and arm sizes.
        """
        return self._view().rules()

    def plot(self, ax: "Axes | None" = None, *, max_depth: int | None = None) -> "Axes":
        """Draw the tree.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.
        max_depth : int, optional
            The deepest level to draw. The default is as deep as stays legible.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that hold the drawing.
        """
        return draw_tree(self._view(), ax, None if max_depth is None else check_integer("max_depth", max_depth, 0))

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the variance in predicted uplift. All are 0 if the tree is only a root."""
        trees = self.model_.trees
        return importance_by_feature(self._view().shape, trees.value, trees.cover, len(self.schema_))

    @available_if(lambda self: self.classical)
    def predict_proba(self, X: Any) -> Floats:
        """A classical tree's probability of each class.

        Parameters
        ----------
        X : table or array
            Rows with the features that the model was fitted on.

        Returns
        -------
        ndarray
            Of the shape (rows, classes), in the order of `classes_`.
        """
        probabilities = self._predict_by_class(self._encode(X))[:, :, 0]
        if self.outcome_.kind == "classes":
            return probabilities
        return np.where(
            [label == self.outcome_.positive for label in self.outcome_.labels], probabilities, 1 - probabilities
        )

    def predict_class_uplift(self, X: Any) -> Floats:
        """The change that treatment makes in each class's probability.

        Parameters
        ----------
        X : table or array
            Rows with the features that the model was fitted on.

        Returns
        -------
        ndarray
            Of the shape (rows, classes), or (rows, treatments, classes), in the order of `classes_`.
        """
        if not self._view().figures.has_control:
            raise InputError("A classical tree has no control, and so no uplift. Use predict_proba.")
        return super().predict_class_uplift(X)

    def _fit(self, experiment: Experiment, seed: int) -> None:
        check_choice("criterion", self.criterion, ("auto", *UPLIFT_CRITERIA))
        check_choice("prune", self.prune, (*PRUNING_RULES, None))
        check_flag("honest", self.honest)
        check_flag("multiway", self.multiway)
        asks_for_divergence = self.classical or self.gain_ratio or self.smoothing != 1
        automatic = "kl" if asks_for_divergence and experiment.outcome.is_rate else "variance"
        criterion = automatic if self.criterion == "auto" else self.criterion
        parameters = self._split_parameters(experiment, criterion)
        if self.multiway:
            _warn_of_pooled_categories(experiment)
        binned, pruning = Binned.learn(experiment.features, n_jobs=self.n_jobs), PRUNING_RULES.get(self.prune or "")
        job = TreeJob(experiment, binned, criterion, parameters, pruning, self.honest)
        self.model_, self.figures_ = job.run(seed, self.n_jobs)

    def _split_parameters(self, experiment: Experiment, criterion: str) -> SplitParameters:
        sizes = np.bincount(experiment.arm)
        has_control = bool(sizes[0])
        if not has_control and criterion not in DIVERGENCES:
            raise InputError(f"The criterion {criterion!r} needs a control. Use one of {quoted(DIVERGENCES)}.")
        parameters = split_parameters(
            experiment, criterion, gain_ratio=self.gain_ratio, smoothing=self.smoothing, max_depth=self.max_depth
        )
        smallest_arm = sizes[sizes > 0].min() / experiment.n_rows
        choosing_rows = experiment.n_rows / (2 if self.honest else 1)
        # The smallest arm sets a leaf's noise, so the rarer it is, the larger a leaf has to be.
        rows_leaf = integer_or_auto(
            "min_samples_leaf", self.min_samples_leaf, math.sqrt(2 * choosing_rows / smallest_arm)
        )
        rows_arm = integer_or_auto("min_samples_arm", self.min_samples_arm, rows_leaf * smallest_arm / 2)
        return parameters._replace(
            min_rows_leaf=rows_leaf, min_rows_arm=rows_arm, multiway=self.multiway, needs_control=has_control
        )

    def _formula(self) -> Formula:
        if not self.figures_.has_control:
            raise InputError("A classical tree predicts chances, so it has no uplift to explain or export.")
        return super()._formula()

    def _view(self) -> TreeView:
        check_is_fitted(self, "schema_")
        return TreeView(self.model_, self.figures_, self.schema_, self.arms_, self.outcome_)

    def _check_learned(self) -> None:
        super()._check_learned()
        require(isinstance(self.figures_, NodeFigures) and len(self.model_.trees) == 1, "its tree is malformed")
        self.figures_.check(self.model_.trees.left, len(self.arms_), len(self.model_.intercept))


def _warn_of_pooled_categories(experiment: Experiment) -> None:
    most = MAX_BINS - FIRST_CATEGORY_BIN
    if crowded := [feature.name for feature in experiment.features.schema.features if len(feature.categories) > most]:
        warn(
            f"There are over {most} categories in {quoted(crowded)}. In a multiway split, all but the {most} "
            "commonest count as one, and those that are too small to fill a leaf share a branch."
        )
