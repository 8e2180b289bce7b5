"""The Gaussian method's equations of log spend, and what is done when real spend does not follow them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls
from scipy.special import chdtrc

from winnable.arrays import Floats
from winnable.errors import quoted
from winnable.wallet.latent.fitting import Fitter, LatentFit
from winnable.wallet.latent.structure import IDENTIFYING_ROWS, Options
from winnable.wallet.latent.views import Roles
from winnable.wallet.money.customers import log_of_positive

# Spend of one kind grows roughly in proportion to the wallet. This prior matters only where the data say little.
LOADING_SPREAD = 0.25
# Strict, since a finding widens every interval.
_MIX_LEVEL = 0.001


@dataclass(frozen=True, eq=False)
class SpendEquations:
    """A fit, with the least shared noise and the added posterior variance that its faults call for."""

    latent: LatentFit
    shared_noise: float = 0.0
    doubt: float = 0.0
    notes: tuple[str, ...] = ()


def view_weights(logs: Sequence[Floats], total: Floats) -> Floats:
    """How the log of total spend is made up of the views' logs, as weights that add up to 1."""
    table = np.column_stack([*logs, log_of_positive(total)])
    table = table[~np.isnan(table).any(axis=1)]
    weights = np.zeros(len(logs))
    if len(table) >= IDENTIFYING_ROWS:
        table -= table.mean(axis=0)
        weights = nnls(table[:, :-1], table[:, -1])[0]
    return weights / weights.sum() if weights.sum() > 0 else np.full(len(logs), 1 / len(logs))


def fit_equations(fit: Fitter, roles: Roles, options: Options, weights: Floats) -> SpendEquations:
    """`weights` make up total spend from the views. The wallet is scaled to be in proportion to that total."""
    if len(roles.views) == 1:
        return SpendEquations(fit(roles, options))
    main, split = int(np.argmax(weights)), options.variance_split
    options = replace(options, loading_spread=LOADING_SPREAD)
    latent, options, changes_mix = _simplest_adequate(fit, _with_unit_loadings(roles, [main]), options)
    notes = []
    if changes_mix:
        own = "Each view was given its own slopes, and the" if options.own_slopes else "The"
        notes.append(
            f"The direct predictors move {quoted(roles.responses)} in different ways, so they change the mix of spend "
            f"as well as the wallet. {own} intervals are no narrower than one view's. They may still be too narrow."
        )
    if 0 in latent.collapsed:
        latent = fit(latent.roles, replace(options, assume_split=True))
        notes.append(
            f"The wallet's variance collapsed: beyond the predictors, {quoted(roles.responses)} share nothing."
        )
    if latent.assumed_split is not None:
        notes.append(
            f"The views cannot identify the wallet's variance, so it is assumed to be {split:.0%} of the unexplained "
            f"variance of {roles.responses[main]!r}."
        )
    if latent.collapsed:
        notes.append(f"After that collapse, only {split:.0%} of what the views have in common is taken as wallet.")
    loadings = latent.parameters.loading[1:]
    if opposed := [name for name, loading in zip(roles.responses, loadings, strict=True) if loading <= 0]:
        notes.append(f"{quoted(opposed)} falls as the other spend rises. Check that it is spend of the same wallet.")
    else:
        latent = _following_the_total(latent, weights)
    doubt = _short_of_one_view(latent, split) if changes_mix else 0.0
    return SpendEquations(latent, 1 - split if latent.collapsed else 0.0, doubt, tuple(notes))


def _with_unit_loadings(roles: Roles, fixed: Sequence[int]) -> Roles:
    views = (replace(view, loading=1.0 if at in fixed else None) for at, view in enumerate(roles.views))
    return replace(roles, views=tuple(views))


def _simplest_adequate(fit: Fitter, roles: Roles, options: Options) -> tuple[LatentFit, Options, bool]:
    """By BIC: equal loadings, fitted loadings, or each view with its own direct slopes.

    Unless allowed for, slopes that differ between views are taken for noise, and distort loadings and variances.
    The flag says that they do differ, which a test can show on far fewer rows than BIC needs to pay for them all.
    """
    # Standard errors for every view's own slopes take long in a wide model, which seldom needs them.
    loose, free = replace(options, own_slopes=True, standard_errors=False), fit(roles, options)
    if len(roles.views) > 2:
        candidates = [(free, options), (fit(roles, loose), loose)]
    else:
        # Two views have only the direct slopes to tell a loading by, and weak slopes let it drift until a variance
        # collapses. So it is 1 unless the data clearly say otherwise.
        equal = _with_unit_loadings(roles, [0, 1])
        candidates = [(fit(equal, options), options), (fit(equal, loose), loose)]
        candidates += [] if free.collapsed else [(free, options)]
    latent, options = min(candidates, key=lambda candidate: _bic(candidate[0]))
    shared = max((one for one, used in candidates if not used.own_slopes), key=lambda one: one.log_likelihood)
    if options.own_slopes:
        options = replace(options, standard_errors=True)
        latent = fit(latent.roles, options)
    return latent, options, options.own_slopes or _fits_better(candidates[1][0], shared)


def _fits_better(larger: LatentFit, smaller: LatentFit) -> bool:
    """The likelihood ratio test, with Bartlett's factor for few rows."""
    added = _n_parameters(larger) - _n_parameters(smaller)
    ratio = 2 * (larger.log_likelihood - smaller.log_likelihood) * larger.residual_df / larger.rows
    return added > 0 and bool(chdtrc(added, max(ratio, 0.0)) < _MIX_LEVEL)


def _n_parameters(latent: LatentFit) -> int:
    return int(latent.terms.sum()) + sum(view.loading is None for view in latent.roles.views)


def _bic(latent: LatentFit) -> float:
    return float(_n_parameters(latent) * np.log(latent.rows) - 2 * latent.log_likelihood)


def _following_the_total(latent: LatentFit, weights: Floats) -> LatentFit:
    """The same model of the views, with the wallet that total spend is in proportion to."""
    latent = latent.stretched(float(weights @ latent.parameters.loading[1:]))
    coef = latent.parameters.coef.copy()
    through_mix = weights @ coef[1:] * latent.terms[0]
    coef[0] += through_mix
    coef[1:] -= np.outer(latent.parameters.loading[1:], through_mix)
    return replace(latent, parameters=replace(latent.parameters, coef=coef))


def _short_of_one_view(latent: LatentFit, split: float) -> float:
    """How far the posterior variance under every view falls short of that which the main view alone would give."""
    loading, variance, main = latent.parameters.loading, latent.parameters.variance, latent.roles.reference
    alone = split * (1 - split) * (variance[0] + variance[main] / loading[main] ** 2)
    return max(float(alone - 1 / np.sum(loading**2 / variance)), 0.0)
