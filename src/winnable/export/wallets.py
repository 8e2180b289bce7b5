"""The Gaussian wallet in SQL. winnable/wallet/formula.py states the closed form that this follows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from winnable.arrays import Floats
from winnable.errors import InputError, quoted
from winnable.export.arithmetic import TermWriter, safe_exp
from winnable.export.query import Query
from winnable.export.reading import read_number
from winnable.wallet.latent.basis import Basis, SplineTerm
from winnable.wallet.latent.model import LatentTargetModel
from winnable.wallet.money.gaussian import Split
from winnable.wallet.money.model import WalletModel

_COVERAGE = 0.95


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
    fit, number = model.fit_, query.dialect.number
    views, totals = fit.latent.roles.responses, fit.columns.spend
    names = [*views, *totals, fit.columns.known_wallet]
    amounts = dict(zip(names, _read_optional(query, names, absent), strict=True))
    logs = [amount and query.let(f"CASE WHEN {amount} > 0 THEN ln({amount}) END") for amount in map(amounts.get, views)]
    posterior = _write_posterior(query, fit.latent.basis, fit.split, logs)
    median = query.let(safe_exp(query, f"{number(fit.level.value)} + {posterior.mean}"))
    mean = query.let(f"{median} * exp({posterior.variance} / 2)")
    spread = f"sqrt({number(fit.latent.widening)} * {posterior.variance} + {number(fit.level.variance)})"
    factor = query.let(f"exp({number(ndtri((1 + _COVERAGE) / 2))} * {spread})")
    if model.anchor_ == "none":
        columns = [mean, f"{median} / {factor}", f"{median} * {factor}", _percentile(query, mean, fit.percentiles)]
    else:
        spend = _total(query, [amount for amount in map(amounts.get, totals) if amount])
        columns = _in_money(query, [mean, median, factor], spend, amounts[fit.columns.known_wallet])
    return dict(zip(model.output_columns_, columns, strict=True))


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
    number, first_bend = query.dialect.number, 1 + len(basis.design)
    writer = TermWriter(query, basis.schema, basis.design, basis.logs)
    terms = [number(coef[0]), *writer.weighted(coef[1:first_bend])]
    bends = zip(basis.bends, coef[first_bend:], strict=True)
    terms += [
        f"{number(coefficient)} * {_write_spline_term(writer, bend)}" for bend, coefficient in bends if coefficient
    ]
    return query.let(query.dialect.add(terms))


def _write_spline_term(writer: TermWriter, bend: SplineTerm) -> str:
    query = writer.query
    number, x = query.dialect.number, query.let(writer.value(writer.design.terms[bend.term]))

    def cubic(knot: float) -> str:
        cubes = " - ".join(f"power(GREATEST({x} - {number(start)}, 0), 3)" for start in (knot, bend.last))
        return f"({cubes}) / {number(bend.last - knot)}"

    return query.let(f"({cubic(bend.knot)} - {cubic(bend.next_to_last)}) / {number(bend.last - bend.knot)}")


def _total(query: Query, parts: Sequence[str]) -> str:
    """The sum of the parts that a row has, never below zero, and NULL where it has none."""
    if not parts:
        return query.let(f"CAST(NULL AS {query.dialect.double})")
    total = query.dialect.add([f"COALESCE({part}, 0)" for part in parts])
    return query.let(f"CASE WHEN {' OR '.join(f'{part} IS NOT NULL' for part in parts)} THEN GREATEST({total}, 0) END")


def _in_money(query: Query, estimates: Sequence[str], spend: str, known: str | None) -> list[str]:
    mean, median, factor = estimates
    # In some engines GREATEST of a NULL is NULL.
    floor = query.let(f"COALESCE({spend}, 0)")
    ends = [
        f"GREATEST({mean}, {floor})",
        f"GREATEST({median} / {factor}, {floor})",
        f"GREATEST({median}, {floor}) * {factor}",
    ]
    if known:
        ends = [
            f"CASE WHEN {known} > 0 AND {known} >= COALESCE({spend}, 0) THEN {known} ELSE {end} END" for end in ends
        ]
    wallet = query.let(ends[0])
    return [wallet, *ends[1:], f"{spend} / {wallet}", f"{wallet} - COALESCE({spend}, 0)"]


def _percentile(query: Query, index: str, percentiles: Floats) -> str:
    """Straight lines between the fitted percentiles."""
    number, gaps = query.dialect.number, np.diff(percentiles)
    lines = " ".join(
        f"WHEN {index} < {number(percentiles[at + 1])} "
        f"THEN {at} + ({index} - {number(percentiles[at])}) / {number(gaps[at])}"
        for at in np.flatnonzero(gaps > 0)
    )
    return f"CASE WHEN {index} < {number(percentiles[0])} THEN {number(0)} {lines} ELSE {number(100)} END"
