"""A wallet model's columns added to a table, a batch of rows at a time."""

from collections.abc import Sequence
from contextlib import suppress

import pandas as pd

from winnable.arrays import Floats
from winnable.backend import LOCAL, Backend
from winnable.data.schema import Schema
from winnable.errors import InputError, quoted, warn
from winnable.io import Destination, TableSource, Written, check_output
from winnable.wallet.attainable.model import AttainableSpend
from winnable.wallet.money.model import WalletModel
from winnable.workflows.batches import Added, write_with_columns

Scorer = WalletModel | AttainableSpend
ATTAINABLE = "attainable_spend"


def output_columns(model: Scorer) -> tuple[str, ...]:
    return model.output_columns_ if isinstance(model, WalletModel) else (ATTAINABLE,)


def added_columns(model: Scorer, typed: pd.DataFrame) -> tuple[dict[str, Floats], dict[str, int]]:
    """The columns to add to a batch, and a count of its values that fitting never saw."""
    if isinstance(model, AttainableSpend):
        attainable, novelties = model.predict_quietly(typed)
        return {ATTAINABLE: attainable}, novelties
    customers, novelties = model.encode(typed)
    return model.estimate(customers), novelties


def score_wallets(
    models: Sequence[Scorer],
    table: TableSource,
    out: Destination,
    verbatim: bool = False,
    backend: Backend = LOCAL,
) -> Written:
    """Rows keep their order and their columns. Only the direct predictors are needed: spend is used if it is there."""
    check_output(out, table, [name for model in models for name in output_columns(model)])
    needs = [_needs(model, table) for model in models]
    schema = Schema(tuple({feature.name: feature for own, _ in needs for feature in own.features}.values()))
    batches = table.batches([], schema=schema, numbers=[name for _, money in needs for name in money])

    def add(typed: pd.DataFrame) -> Added:
        columns, novelties = zip(*(added_columns(model, typed) for model in models), strict=True)
        return {name: values for own in columns for name, values in own.items()}, novelties[0]

    return write_with_columns(out, backend.stream(add, batches), table.n_rows, verbatim)


def _needs(model: Scorer, table: TableSource) -> tuple[Schema, list[str]]:
    """The predictors and the columns of money to read from this table."""
    if isinstance(model, WalletModel):
        roles, basis, known = model.fit_.roles, model.fit_.latent.basis, model.fit_.columns.known_wallet
        money = [name for name in model.input_columns_ if name not in roles.predictors]
    else:
        roles, basis, known = model.fit_.roles, model.fit_.basis, None
        money = list(roles.responses)
    found = [name for name in money if _has(table, name)]
    if missing := [name for name in money if name not in (*found, known)]:
        warn(f"The table has no column {quoted(missing)}, so customers are estimated without it.")
    wanted = roles.needed(found)
    return Schema(tuple(feature for feature in basis.schema.features if feature.name in wanted)), found


def _has(table: TableSource, name: str) -> bool:
    with suppress(InputError):
        return bool(table.resolve(name))
    return False
