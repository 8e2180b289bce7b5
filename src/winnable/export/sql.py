"""A fitted model as one SQL query."""

from collections.abc import Mapping, Sequence
from typing import Any

from winnable.arrays import Label
from winnable.decisions.constraints import Limits
from winnable.decisions.guardrails import GuardrailTerms
from winnable.decisions.price_list import PriceList
from winnable.decisions.record import offering, rule_of
from winnable.errors import InputError
from winnable.export.arithmetic import write_outputs
from winnable.export.decision import write_decision
from winnable.export.dialects import DIALECTS
from winnable.export.query import Query
from winnable.export.wallets import write_latent_target, write_wallets
from winnable.parameters import check_choice
from winnable.uplift.auto.estimator import AutoUplift
from winnable.uplift.base import UpliftEstimator, uplift_columns
from winnable.uplift.intervals import interval_columns
from winnable.wallet.latent.model import LatentTargetModel
from winnable.wallet.latent.views import column_names
from winnable.wallet.money.model import WalletModel


def to_sql(
    model: Any,
    table: str | Sequence[str],
    dialect: str = "duckdb",
    *,
    absent: Sequence[str] = (),
    intervals: bool = False,
    value: float | str | None = None,
    margin: float | None = None,
    cost: Any = None,
    cost_per_dose: float | None = None,
    value_per_unit: bool = False,
    doses: Sequence[float | str] = (),
    budget: float | None = None,
    max_contacts: int | Mapping[Label | None, int] | None = None,
    guardrail_cost: float | Mapping[str, float] | None = None,
    guardrail_cap: float | Mapping[str, float] | None = None,
    trust_scores: bool = False,
    id_column: str | None = None,
) -> str:
    """A query that gives the table's own columns, and then what the model predicts for each row.

    Parameters
    ----------
    model
        The default model, a forest, a booster, a tree, a linear SVM, or a Gaussian wallet or latent target model.
    table : str or sequence of str
        A name such as "customers" or "crm.customers", or its parts. Each part is quoted, so it is never SQL.
    dialect : {"duckdb", "postgres", "spark", "bigquery", "snowflake"}
        The engine that will run the query.
    absent : sequence of str
        For a wallet or a latent target: columns of spend, views or known values that the table lacks.
    intervals : bool, default False
        For the default model: add the ends of each row's 95% interval, as `score --intervals` does.
    value, margin, cost, cost_per_dose, value_per_unit : optional
        Prices, as for `analyze`. The query then adds each row's `action` and `net_gain`, as `winnable target` does.
    doses : sequence of float
        For a model of doses: the amounts to score and to choose from. The default is as for `winnable target`.
    budget, max_contacts : optional
        A limit on those actions, as for `analyze`.
    guardrail_cost, guardrail_cap : optional
        A price or a cap for guardrails that the model was fitted with, as for `analyze`.
    trust_scores : bool, default False
        Decide by the scores as they are, without shrinking them by the model's held-out test.
    id_column : str, optional
        A column that differs in every row. Its hash settles ties at a limit, as in `winnable target --id`.

    Returns
    -------
    str
        One SELECT, with no semicolon.
    """
    check_choice("[[dialect|--sql]]", dialect, DIALECTS)
    query, lacking = Query(DIALECTS[dialect], table), column_names(absent, "absent")
    if intervals and not isinstance(model, AutoUplift):
        raise InputError("[[intervals=True|--intervals]] is for the default uplift model. Leave it out for this one.")
    prices, limits = (
        PriceList.check(value, cost, None, margin, value_per_unit, cost_per_dose),
        Limits.check(budget, max_contacts),
    )
    terms = GuardrailTerms.check(guardrail_cost, guardrail_cap)
    if (prices is None and (limits or terms or trust_scores or id_column)) or (
        prices and not isinstance(model, UpliftEstimator)
    ):
        raise InputError("Actions need an uplift model, with [[value= and cost=|--value and --cost]].")
    if len(doses) or prices is not None:
        model = offering(model, list(doses))
    if isinstance(model, WalletModel):
        return query.finish(write_wallets(query, model, lacking))
    if isinstance(model, LatentTargetModel):
        return query.finish(write_latent_target(query, model, lacking))
    if not isinstance(model, UpliftEstimator):
        raise InputError(
            f"A {type(model).__name__} has no closed form that winnable can write as SQL. Export the default model, "
            "a forest, a booster, a tree, a linear SVM or a wallet model."
        )
    if lacking:
        raise InputError("absent= is for wallets. An uplift model needs its features: add one that is missing as NULL.")
    names = uplift_columns(model) + (interval_columns(model) if intervals else [])
    formula = model.interval_formula() if intervals and isinstance(model, AutoUplift) else model.formula()
    outputs = dict(zip(names, write_outputs(query, model.schema_, formula), strict=True))
    if prices is not None:
        scores = [outputs[name] for name in uplift_columns(model)]
        rule = rule_of(model, limits, trust_scores, terms)
        outputs |= write_decision(query, scores, model.arms_, rule, prices, id_column)
    return query.finish(outputs)
