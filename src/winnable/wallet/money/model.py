"""Wallets in money."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Floats
from winnable.data.frames import as_table, is_dask, predict_lazily
from winnable.data.schema import warn_of_novelties
from winnable.errors import InputError, WinnableWarning, counted, quoted, warn
from winnable.parameters import RandomState, check_choice, check_level, check_number, check_share, resolve_seed
from winnable.storable import require, storable
from winnable.wallet.base import TableEstimator
from winnable.wallet.latent.anova import Anova
from winnable.wallet.latent.basis import AUTO
from winnable.wallet.latent.partitioned import frames_of
from winnable.wallet.latent.sample import Sample
from winnable.wallet.latent.structure import Options, checked_split
from winnable.wallet.latent.terms import SELECTORS
from winnable.wallet.latent.views import Roles, View, column_names
from winnable.wallet.money.anchors import Anchor, Anchors
from winnable.wallet.money.customers import Customers, MoneyColumns, amounts
from winnable.wallet.money.fitting import METHODS, WalletFit, fit_wallets
from winnable.wallet.money.gaussian import log_spends
from winnable.wallet.money.method import Plan
from winnable.wallet.money.summary import WalletSummary

MONEY_COLUMNS = ("wallet", "wallet_lower", "wallet_upper", "share", "headroom")
INDEX_COLUMNS = ("wallet_index", "wallet_index_lower", "wallet_index_upper", "wallet_percentile")
# A wallet this many times the largest in fitting is more likely a slip in units than a customer.
_FAR = 10


@storable("WalletModel")
class WalletModel(TableEstimator):
    """Estimate what each customer spends in all, from what they spend with us.

    The wallet depends on the direct predictors, and our share of it on the indirect ones. Spend cannot tell the
    wallets' level, so that comes from an anchor: the first given of `average_share`, `known_wallet` and
    `upper_bound`. With none, the model gives an index and no money.

    Parameters
    ----------
    direct : list of str
        Columns that drive the wallet, such as size or income.
    spend : dict
        For each column of spend, the columns that drive our share of it, such as tenure. A name, or a list of
        names, stands for views without any.
    total_spend : str, optional
        The spend that share and floor refer to. By default it is the only view, or the views' sum.
    upper_bound : str, optional
        A column that a wallet should not exceed, such as revenue. It sets or checks the level, and caps nothing.
    average_share : float, optional
        Total spend over total wallet, between 0 and 1.
    known_wallet : str, optional
        A column that holds the wallet where it is known, and is blank elsewhere. Known wallets also show how the
        wallet follows from spend and the predictors, and how wide the intervals must be.
    purchases : str, optional
        A column that counts each customer's purchases from us, over the same period as the spend.
    method : {"auto", "purchases", "gaussian"}
        "purchases" takes spend with us and elsewhere as sums of purchases (a Tweedie-lognormal model). "gaussian" is
        the latent target model of Merugu, Rosset and Perlich, on the logs of spend. "auto" is "purchases", unless
        `variance_split` or `shared_noise` is given, since those are settings of "gaussian".
    variance_split : float, optional
        For "gaussian": the wallet's share of the unexplained variance of log spend, where the views cannot identify
        it. The default is 0.5.
    shared_noise : float, optional
        For "gaussian" with several views: the part of what they have in common that is our share and not the wallet.
        The default is 0.
    log : "auto" or list of str
        Predictors that enter as logs. "auto" takes those that are skewed amounts and explain spend better so.
    splines : list of str
        Numeric predictors, direct or indirect, whose effect may bend.
    select : {None, "stepwise", "lasso"}
        Choose predictors by BIC.
    random_state : int, optional
        Seeds the samples of large tables, and the folds of the known wallets.

    Attributes
    ----------
    method_ : str
        The method that was used.
    anchor_ : {"average_share", "known_wallets", "upper_bound", "none"}
        What set the level.
    direct_coef_ : pandas.Series
        The change in log wallet for one unit of each direct predictor, or against its commonest category.
    input_columns_, output_columns_ : sequence of str
        The columns that prediction reads, and those that `predict_table` gives.
    """

    fit_: WalletFit

    def __init__(
        self,
        direct: Sequence[str] = (),
        spend: Mapping[str, Sequence[str]] | Sequence[str] = (),
        total_spend: str | None = None,
        upper_bound: str | None = None,
        average_share: float | None = None,
        *,
        known_wallet: str | None = None,
        purchases: str | None = None,
        method: str = "auto",
        variance_split: float | None = None,
        shared_noise: float | None = None,
        log: Sequence[str] = AUTO,
        splines: Sequence[str] = (),
        select: str | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.direct = direct
        self.spend = spend
        self.total_spend = total_spend
        self.upper_bound = upper_bound
        self.average_share = average_share
        self.known_wallet = known_wallet
        self.purchases = purchases
        self.method = method
        self.variance_split = variance_split
        self.shared_noise = shared_noise
        self.log = log
        self.splines = splines
        self.select = select
        self.random_state = random_state

    def fit(self, table: Any, y: None = None) -> Self:
        """Learn from a pandas, polars, Arrow or Dask table with a row a customer.

        Parameters
        ----------
        table : data frame
            Holds every column that the settings name. `winnable.rollup` makes one from a purchase log.
        y : None
            Refused, since spend is a column of the table.

        Returns
        -------
        WalletModel
            This model, fitted.
        """
        plan = self.plan()
        needed = {
            "the predictors": plan.roles.predictors,
            "the spend": (*plan.roles.responses, *plan.columns.spend),
            "the upper bound": column_names(self.upper_bound, "upper_bound"),
            "the known wallets": column_names(self.known_wallet, "known_wallet"),
            "the count of purchases": column_names(self.purchases, "purchases"),
        }
        return self.keep(fit_wallets(frames_of(table, y, needed), plan))

    def keep(self, fit: WalletFit) -> Self:
        """Make a finished fit the model, and tell its notes."""
        self.fit_ = fit
        for note in self.fit_.notes:
            warn(note)
        return self

    def plan(self) -> Plan:
        """The settings, checked."""
        spend = self.spend if isinstance(self.spend, Mapping) else dict.fromkeys(column_names(self.spend, "spend"), ())
        if not spend:
            raise InputError("No spend column is named. Give [[spend={'column': [indirect, ...]}|--spend COLUMN]].")
        views = tuple(View(name, indirect) for name, indirect in spend.items())
        roles = Roles(column_names(self.direct, "direct"), views)
        for setting in ("total_spend", "upper_bound", "known_wallet", "purchases"):
            if not isinstance(getattr(self, setting), str | None):
                raise InputError(f"{setting} must be the name of a column. Put its values in the table, and name it.")
        total = roles.responses if self.total_spend is None else (self.total_spend,)
        if both := [name for name in roles.predictors if name in (*total, self.known_wallet)]:
            raise InputError(f"{quoted(both)} is both a predictor and spend or wallet. Leave it out of the predictors.")
        check_choice("[[select|--select]]", self.select, [None, *SELECTORS])
        options = Options(
            variance_split=checked_split(0.5 if self.variance_split is None else self.variance_split),
            select=self.select,
            seed=resolve_seed(self.random_state),
        )
        shared_noise = check_number("[[shared_noise|--shared-noise]]", self.shared_noise or 0, 0, 1, closed="left")
        if shared_noise and len(views) == 1:
            raise InputError(
                "[[shared_noise|--shared-noise]] needs two views. With one, set [[variance_split|--variance-split]]."
            )
        share = self.average_share
        if share is not None:
            share = check_share("[[average_share|--average-share]] (15% is 0.15)", share)
        anchors = Anchors(share, self.known_wallet, self.upper_bound)
        method = self._method()
        pooled = roles.responses if method == "purchases" else ()
        if self.purchases in (*roles.predictors, *roles.responses, *total):
            raise InputError(
                f"{self.purchases!r} is the count of purchases, which follows from the wallet as spend does. Leave it "
                "out of the predictors and the spend."
            )
        columns = MoneyColumns(total, self.known_wallet, self.upper_bound, self.purchases, pooled)
        splines, log = column_names(self.splines, "splines"), column_names(self.log, "log")
        return Plan(method, roles, columns, anchors, splines, log, shared_noise, options)

    def _method(self) -> str:
        check_choice("[[method|--method]]", self.method, ["auto", *METHODS])
        has_gaussian_settings = self.variance_split is not None or self.shared_noise is not None
        method = self.method if self.method != "auto" else "gaussian" if has_gaussian_settings else "purchases"
        settings = "[[variance_split and shared_noise|--variance-split and --shared-noise]]"
        if method == "purchases" and has_gaussian_settings:
            raise InputError(f"{settings} are settings of the method 'gaussian'. Leave them out, or use that method.")
        if method == "gaussian" and self.purchases is not None:
            raise InputError(
                f"The method 'gaussian', which {settings} also ask for, takes no count of purchases. Leave out "
                "[[purchases|--purchases]], or use the default method."
            )
        return method

    def predict(self, table: Any) -> Floats:
        """Each customer's expected wallet, which is never below their spend.

        Parameters
        ----------
        table : data frame or list of dicts
            Needs the direct predictors. Any spend that it has is used, and needs its indirect predictors.

        Returns
        -------
        numpy.ndarray
            Money or, without an anchor, an index on which the average fitted customer is 1. Lazy for a Dask table.
        """
        if is_dask(table):
            return self.predict_table(table)[self.output_columns_[0]]
        customers = self._customers(table)
        return self._checked(self.fit_.formula.wallets(customers, self.fit_.level))

    def _checked(self, found: Floats) -> Floats:
        if far := int(np.count_nonzero(found > _FAR * self.fit_.percentiles[-1])):
            warn(
                f"The estimate for {counted(far)} is over {_FAR} times the largest seen in fitting, so it is an "
                "extrapolation. Check those rows' values and units."
            )
        return found

    def predict_interval(self, table: Any, level: float = 0.95) -> tuple[Floats, Floats]:
        """A prediction interval for each customer's own wallet, at the level that the anchor set.

        Parameters
        ----------
        table : data frame or list of dicts
            As for `predict`.
        level : float
            The share of wallets that the intervals should hold.

        Returns
        -------
        lower, upper : numpy.ndarray
            `summary().sensitivity` has the share that they would still hold under other assumptions.
        """
        if is_dask(table):
            found = self.predict_table(table, level)
            return found[self.output_columns_[1]], found[self.output_columns_[2]]
        columns = list(self.estimate(self._customers(table), level).values())
        return columns[1], columns[2]

    def predict_table(self, table: Any, level: float = 0.95) -> pd.DataFrame:
        """Each customer's wallet with its interval, our share and the headroom.

        Parameters
        ----------
        table : data frame or list of dicts
            As for `predict`.
        level : float
            The share of wallets that the intervals should hold.

        Returns
        -------
        pandas.DataFrame
            The columns `output_columns_`, with the index of a pandas table. Lazy for a Dask table.
        """
        if is_dask(table):
            return predict_lazily(self, table, lambda model, rows: model.predict_table(rows, level))
        index = table.index if isinstance(table, pd.DataFrame) else None
        return pd.DataFrame(self.estimate(self._customers(table), level), index=index)

    def _customers(self, table: Any) -> Customers:
        customers, novelties = self.encode(table)
        warn_of_novelties(novelties)
        if self.anchor_ == "none":
            warn(
                "The model has no anchor, so this is an index (the average customer is 1) and not money. For money, "
                "give [[average_share, known_wallet or upper_bound|--average-share, --known-wallet or --upper-bound]]."
            )
        return customers

    def encode(self, table: Any) -> tuple[Customers, dict[str, int]]:
        """Checked rows for `estimate`, and a count of their values that fitting never saw. It warns of nothing."""
        self._require_fit()
        fit, frame = self.fit_, as_table(table, self.input_columns_)
        needed = fit.roles.needed(name for name in fit.roles.responses if not np.isnan(amounts(frame, name)).all())
        # Whether a row's predictors are read must not depend on the spend of the rows beside it.
        needed |= fit.roles.needed(frame.columns) & set(frame.columns)
        features, novelties = fit.latent.basis.encode(frame, needed)
        responses = tuple(log_spends(frame, fit.latent.roles))
        sample = Sample(fit.latent.basis, features, responses, np.zeros(len(responses)))
        return fit.columns.customers(frame, sample), novelties

    def estimate(self, customers: Customers, level: float = 0.95) -> dict[str, Floats]:
        """The columns `output_columns_`, for rows from `encode`."""
        fit, coverage = self.fit_, check_level(level)
        wallet, *interval = fit.formula.with_interval(customers, fit.level, coverage, fit.latent.widening)
        self._checked(wallet)
        if self.anchor_ == "none":
            others = [np.interp(wallet, fit.percentiles, np.arange(101.0))]
        else:
            share = np.divide(customers.spend, wallet, out=np.full(len(wallet), np.nan), where=wallet > 0)
            others = [share, wallet - np.nan_to_num(customers.spend)]
        return dict(zip(self.output_columns_, [wallet, *interval, *others], strict=True))

    def summary(self) -> WalletSummary:
        """What the model found.

        Returns
        -------
        WalletSummary
            Totals, views, drivers, the check on known wallets, and each assumption with how far the answer moves
            with it. It prints as text, and `to_dict` gives plain values.
        """
        check_is_fitted(self)
        fit = self.fit_
        views = pd.DataFrame([asdict(counts) for counts in fit.counts]).set_index("column").rename_axis("view")
        views = views.assign(**fit.formula.view_figures)
        drivers = fit.latent.coefficients(target="wallet")
        notes = tuple(str(WinnableWarning(note)) for note in fit.notes)
        return WalletSummary(
            fit.rows,
            fit.latent.rows,
            self.anchor_,
            fit.totals,
            views,
            drivers,
            fit.assumptions,
            fit.anova,
            fit.latent.converged,
            notes,
            self.method_,
            fit.known_wallet_check,
        )

    def anova(self) -> Anova:
        """Test, on the fitted rows, whether direct and indirect predictors interact. The model assumes they do not.

        Returns
        -------
        Anova
            Its `table` compares models A, B and C, and its `p_value` and `verdict` allow for unequal noise.
        """
        check_is_fitted(self)
        for view in self.fit_.anova.views:
            if view.obstacle:
                warn(view.obstacle)
        return self.fit_.anova

    @property
    def method_(self) -> str:
        return "purchases" if self.fit_.columns.pooled else "gaussian"

    @property
    def anchor_(self) -> Anchor:
        return self.fit_.level.anchor

    @property
    def direct_coef_(self) -> pd.Series:
        """The change in log wallet for one unit of each column, or against the commonest category."""
        return self.fit_.latent.basis.in_own_units(self.fit_.formula.direct_coef, self.fit_.roles.direct)

    @property
    def input_columns_(self) -> list[str]:
        """Every column that prediction reads if the table has it. Only the direct predictors must be there."""
        roles, columns = self.fit_.roles, self.fit_.columns
        names = [*roles.predictors, *roles.responses, *columns.spend, columns.known_wallet, columns.purchases]
        return [name for name in dict.fromkeys(names) if name is not None]

    @property
    def output_columns_(self) -> tuple[str, ...]:
        return INDEX_COLUMNS if self.anchor_ == "none" else MONEY_COLUMNS

    def _check_fitted_state(self) -> None:
        require(isinstance(self.fit_, WalletFit), "it holds no fitted wallets")
