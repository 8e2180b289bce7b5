"""The job of `wallet` on a cluster. Its report comes from sums and a stated sample."""

from dataclasses import replace

import pandas as pd
from sklearn.base import clone

from winnable.backend import Backend
from winnable.errors import InputError, warn
from winnable.io import TableSource
from winnable.partitions.tables import Frames, sample_size
from winnable.wallet.money import partitioned as wallets
from winnable.wallet.money.model import WalletModel
from winnable.workflows.notes import keeping_notes
from winnable.workflows.wallet import study as wallet_study
from winnable.workflows.wallet.study import WalletStudy


def study_wallets(
    backend: Backend, table: TableSource, model: WalletModel, attainable: object, id_column: str | None
) -> WalletStudy:
    if attainable is not None:
        raise InputError("--attainable cannot be used with --scheduler. Leave one of them out.")
    plan, fitted = model.plan(), clone(model)
    with keeping_notes() as notes:
        money = wallet_study.money_columns(model)
        frames = Frames.of(backend.scatter(table.frames(plan.roles.predictors, numbers=money), table.n_rows))
        fitted.keep(wallets.fit_wallets(frames, plan))
        most_rows = sample_size(wallets.SAMPLE_ROWS, len(plan.roles.predictors))
        found = frames.sample(most_rows).ask(wallet_study.describe_wallets, model, fitted)
        leaders = (
            frames.parts.map(_leaders, fitted).combine(lambda parts: wallet_study.leaders_of(pd.concat(parts))).get()
        )
        if frames.n_rows > most_rows:
            warn(
                f"The equations, the totals and the leading customers come from all {frames.n_rows:,} rows. The "
                "tenths, the percentiles, the checks, and a level from known wallets or an upper bound use a random "
                f"sample of about {most_rows:,}."
            )
        leaders = wallet_study.with_names(leaders, table, id_column, [*plan.roles.predictors, *money])
    return replace(found, name=table.name, model=fitted, leaders=leaders, notes=[*table.notes, *notes])


def _leaders(frame: pd.DataFrame, fitted: WalletModel) -> pd.DataFrame:
    estimates = wallet_study.estimate_table(fitted, fitted.encode(frame)[0])
    return wallet_study.leaders_of(estimates.set_axis(frame.index))
