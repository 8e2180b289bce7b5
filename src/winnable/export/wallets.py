"""Wallets and latent targets in SQL. wallet/money/gaussian.py and purchases.py state the formulas."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Floats
from winnable.errors import InputError, quoted
from winnable.export.arithmetic import Expression, TermWriter, safe_exp, write_expressions
from winnable.export.query import Query
from winnable.export.reading import read_number
from winnable.wallet.latent.basis import Basis, SplineTerm
from winnable.wallet.latent.model import LatentTargetModel
from winnable.wallet.money.fitting import WalletFit
from winnable.wallet.money.gaussian import Split
from winnable.wallet.money.model import WalletModel
from winnable.wallet.money.purchases import Purchases

_COVERAGE = 0.95
# The SQL for each column of money, or None if the table lacks it.
_Amounts = dict[str | None, str | None]


@dataclass(frozen=True)
class _Posterior:
    mean: str
    variance: str


def write_latent_target(query: Query, model: LatentTargetModel, absent: Collection[str]) -> dict[str, str]:
    check_is_fitted(model)
    fit, roles = model.fit_, model.fit_.roles
    if set(roles.families) != {"gaussian"}:
        raise InputError(
            "A model with a binary target or view has no closed form, so it cannot be exported. Only one that is "
            "Gaussian throughout can."
        )
    known, *responses = _read_optional(query, [roles.known, *roles.responses], absent)
    mean = _write_posterior(query, fit.basis, Split(fit.parameters), responses).mean
    return {"target": f"COALESCE({known}, {mean})" if known else mean}


def write_wallets(query: Query, model: WalletModel, absent: Collection[str]) -> dict[str, str]:
    check_is_fitted(model)
    fit, columns = model.fit_, model.fit_.columns
    names = [*fit.roles.responses, *columns.spend, columns.known_wallet, columns.purchases]
    amounts = dict(zip(names, _read_optional(query, names, absent), strict=True))
    spend = _total(query, [amount for amount in map(amounts.get, columns.spend) if amount])
    write = _write_purchases if isinstance(fit.formula, Purchases) else _write_gaussian
    wallet, lower, upper = map(query.let, write(query, fit, amounts, spend))
    if model.anchor_ == "none":
        others = [_percentile(query, wallet, fit.percentiles)]
    else:
        others = [f"{spend} / NULLIF({wallet}, 0)", f"{wallet} - COALESCE({spend}, 0)"]
    return dict(zip(model.output_columns_, [wallet, lower, upper, *others], strict=True))


def _write_purchases(query: Query, fit: WalletFit, amounts: _Amounts, spend: str) -> list[str]:
    formula, columns = cast(Purchases, fit.formula), fit.columns

    def read(sql: str | None) -> Expression:
        return Expression(sql or _blank(query))

    # The predictors of a view that the table lacks count as blank.
    basis = fit.latent.basis
    is_read = basis.columns_of(fit.roles.needed(name for name in columns.pooled if amounts[name]))
    coef = formula.coef * is_read
    coef[:, 0] = (formula.coef * ~is_read) @ basis.blank_row
    linear = [Expression(_write_equation(query, basis, row)) for row in coef]
    views, count = [read(amounts[name]) for name in columns.pooled], read(amounts[columns.purchases])
    headroom = formula.headroom(formula.elsewhere(linear, views, read(spend), count), fit.level, fit.latent.widening)
    known = amounts[columns.known_wallet]
    least = f"{known} {'>=' if columns.zero_is_known else '>'} 0 AND {known} >= COALESCE({spend}, 0)"
    known = known and query.let(f"CASE WHEN {least} THEN {known} END")
    ends = (headroom.mean, *headroom.interval(_COVERAGE))
    return write_expressions(query, [formula.as_wallet(end, read(spend), read(known)) for end in ends])


def _write_gaussian(query: Query, fit: WalletFit, amounts: _Amounts, spend: str) -> list[str]:
    number, views = query.dialect.number, map(amounts.get, fit.roles.responses)
    logs = [amount and query.let(f"CASE WHEN {amount} > 0 THEN ln({amount}) END") for amount in views]
    posterior = _write_posterior(query, fit.latent.basis, cast(Split, fit.formula), logs)
    median = query.let(safe_exp(query, f"{number(fit.level.value)} + {posterior.mean}"))
    mean = query.let(f"{median} * exp({posterior.variance} / 2)")
    spread = f"sqrt({number(fit.latent.widening)} * {posterior.variance} + {number(fit.level.variance)})"
    factor = query.let(f"exp({number(ndtri((1 + _COVERAGE) / 2))} * {spread})")
    if fit.level.anchor == "none":
        return [mean, f"{median} / {factor}", f"{median} * {factor}"]
    # In some engines GREATEST of a NULL is NULL.
    floor = query.let(f"COALESCE({spend}, 0)")
    ends = [
        f"GREATEST({mean}, {floor})",
        f"GREATEST({median} / {factor}, {floor})",
        f"GREATEST({median}, {floor}) * {factor}",
    ]
    if known := amounts[fit.columns.known_wallet]:
        return [f"CASE WHEN {known} > 0 AND {known} >= {floor} THEN {known} ELSE {end} END" for end in ends]
    return ends


def _blank(query: Query) -> str:
    return query.let(f"CAST(NULL AS {query.dialect.double})")


def _read_optional(query: Query, names: Sequence[str | None], absent: Collection[str]) -> list[str | None]:
    if unknown := [name for name in absent if name not in names]:
        optional = dict.fromkeys(filter(None, names))
        raise InputError(f"absent names {quoted(unknown)}, but the model can do without only {quoted(optional)}.")
    return [None if name is None or name in absent else read_number(query, name) for name in names]


def _write_posterior(query: Query, basis: Basis, split: Split, responses: Sequence[str | None]) -> _Posterior:
    number, add, parameters = query.dialect.number, query.dialect.add, split.parameters
    prior = _write_equation(query, basis, parameters.coef[0])
    precisions, pulls = [number(1 / parameters.variance[0])], []
    for view, response in enumerate(responses, 1):
        if response:
            loading, noise = parameters.loading[view], parameters.variance[view]
            residual = (
                f"{response} - {number(loading)} * {prior} - {_write_equation(query, basis, parameters.coef[view])}"
            )
            pulls.append(f"COALESCE({number(loading / noise)} * ({residual}), 0)")
            precisions.append(f"CASE WHEN {response} IS NULL THEN 0 ELSE {number(loading**2 / noise)} END")
    precision, kept = query.let(add(precisions)), 1 - split.shared_noise
    unseen = kept * (1 - kept) * parameters.variance[0] + split.doubt
    return _Posterior(
        mean=query.let(f"{prior} + {number(kept)} * ({add(pulls)}) / {precision}"),
        variance=query.let(f"{number(unseen)} + {number(kept**2)} / {precision}"),
    )


def _write_equation(query: Query, basis: Basis, coef: Floats) -> str:
    number, first_spline = query.dialect.number, 1 + len(basis.design)
    writer = TermWriter(query, basis.schema, basis.design, basis.logs)
    terms = [number(coef[0]), *writer.weighted(coef[1:first_spline])]
    spline_terms = zip(basis.spline_terms, coef[first_spline:], strict=True)
    terms += [
        f"{number(coefficient)} * {_write_spline_term(writer, spline)}"
        for spline, coefficient in spline_terms
        if coefficient
    ]
    return query.let(query.dialect.add(terms))


def _write_spline_term(writer: TermWriter, spline: SplineTerm) -> str:
    query = writer.query
    number, x = query.dialect.number, query.let(writer.value(writer.design.terms[spline.term]))

    def cubic(knot: float) -> str:
        cubes = " - ".join(f"power(GREATEST({x} - {number(start)}, 0), 3)" for start in (knot, spline.last))
        return f"({cubes}) / {number(spline.last - knot)}"

    return query.let(f"({cubic(spline.knot)} - {cubic(spline.next_to_last)}) / {number(spline.last - spline.knot)}")


def _total(query: Query, parts: Sequence[str]) -> str:
    """The sum of the parts that a row has, never below zero, and NULL where it has none."""
    if not parts:
        return _blank(query)
    total = query.dialect.add([f"COALESCE({part}, 0)" for part in parts])
    return query.let(f"CASE WHEN {' OR '.join(f'{part} IS NOT NULL' for part in parts)} THEN GREATEST({total}, 0) END")


def _percentile(query: Query, index: str, percentiles: Floats) -> str:
    """Straight lines between the fitted percentiles."""
    number, gaps = query.dialect.number, np.diff(percentiles)
    lines = " ".join(
        f"WHEN {index} < {number(percentiles[at + 1])} "
        f"THEN {at} + ({index} - {number(percentiles[at])}) / {number(gaps[at])}"
        for at in np.flatnonzero(gaps > 0)
    )
    return f"CASE WHEN {index} < {number(percentiles[0])} THEN {number(0)} {lines} ELSE {number(100)} END"
