"""`winnable export`."""

import sys
from typing import Annotated, Any

from winnable.cli.experiment_options import GuardrailOptions
from winnable.cli.options import ModelFile, Trust, flag, option, split_names
from winnable.cli.price_options import LimitOptions, OfferedDoses, PriceOptions, TiesId, TrustScores
from winnable.errors import InputError


def export(
    *,
    model: ModelFile,
    sql: Annotated[str, option("DIALECT", "duckdb, postgres, spark, bigquery or snowflake.")],
    table: Annotated[str, option("NAME", "The table to score, such as crm.customers.")],
    absent: Annotated[list[str] | None, option("A,B", "For a wallet: columns of spend that the table lacks.")] = None,
    intervals: Annotated[bool, flag("--intervals", "Add the ends of a 95% interval for each row's uplift.")] = False,
    prices: PriceOptions,
    limits: LimitOptions,
    guardrail_terms: GuardrailOptions,
    doses: OfferedDoses = None,
    trust_scores: TrustScores = False,
    id: TiesId = None,
    trust: Trust = None,
) -> None:
    """Print a query that scores a table where it lives. Nothing else goes to standard output.

    With a value and costs, it also gives each row's action and expected net gain, as target does.
    """
    from winnable import load, to_sql

    if prices.conversion_cost or prices.conversion_cost_per_dose:
        raise InputError(
            "--conversion-cost needs each row's predicted outcome, which the query lacks. Give the expected cost with "
            "--cost or --cost-column, or use winnable target."
        )
    plan: dict[str, Any] = {"budget": limits.budget, "max_contacts": limits.caps(), "trust_scores": trust_scores}
    terms = guardrail_terms.terms()
    plan |= {"guardrail_cost": terms.costs, "guardrail_cap": terms.caps, "id_column": id}
    if (price_list := prices.price_list(())) is not None:
        plan |= {
            name: getattr(price_list, name) for name in ("value", "margin", "cost", "cost_per_dose", "value_per_unit")
        }
    fitted = load(model, trusted=trust or ())
    query = to_sql(
        fitted, table, sql, absent=split_names(absent), intervals=intervals, doses=split_names(doses), **plan
    )
    # Labels in the query must match the table's, whatever the terminal's encoding and line ends.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    print(query, flush=True)
