"""`winnable wallet`."""

from pathlib import Path
from typing import TYPE_CHECKING

from winnable.cli import terminal
from winnable.cli.options import DEFAULT_SEED, Data, OutFolder, Reading, Scheduler, Seed, Verbatim
from winnable.cli.scheduler import backend_at
from winnable.cli.wallet_options import Columns, Settings, attainable_model, wallet_model
from winnable.errors import warn

if TYPE_CHECKING:
    import pandas as pd

    from winnable.io import TableSource
    from winnable.workflows.batches import Runner
    from winnable.workflows.wallets import WalletStudy

WALLETS, ATTAINABLE_MODEL = "wallets.csv", "attainable.winnable"


def wallet(
    data: Data,
    columns: Columns,
    out: OutFolder,
    settings: Settings,
    reading: Reading,
    seed: Seed = DEFAULT_SEED,
    verbatim: Verbatim = False,
    scheduler: Scheduler = None,
) -> None:
    """Estimate what each customer spends in all, and so how much is left to win."""
    from winnable.io import check_output
    from winnable.wallet.model import INDEX_COLUMNS, MONEY_COLUMNS
    from winnable.workflows import partitioned
    from winnable.workflows.results import check_folder
    from winnable.workflows.wallets import study_wallets

    check_folder(out)
    with backend_at(scheduler) as backend, reading.open(data) as table:
        model = wallet_model(table, columns, settings, seed)
        check_output(out / WALLETS, table, INDEX_COLUMNS if model.plan().anchors.kind == "none" else MONEY_COLUMNS)
        attainable = attainable_model(model, settings.attainable)
        id_column = columns.id and table.resolve(columns.id, "--id")
        job = (table, model, attainable, id_column)
        study = partitioned.study_wallets(backend, *job) if scheduler else study_wallets(*job)
        paths = write_results(study, table, out, verbatim, backend.stream)
    _tell(study, paths)


def wallet_demo(out: Path, seed: int = DEFAULT_SEED, customers: "pd.DataFrame | None" = None) -> None:
    """The wallet part of the demo: simulated customers and their results in `out`, checked against the truth."""
    from winnable.workflows.results import write_folder
    from winnable.workflows.wallet_demo import demo_model, score_demo, simulate_customers
    from winnable.workflows.wallets import study_wallets

    customers = simulate_customers(random_state=seed) if customers is None else customers
    new_customers = simulate_customers(random_state=(seed + 1) % 2**32)
    (data,) = write_folder(out, {"customers.csv": customers.drop(columns="true_wallet").to_csv(index=False)})
    with Reading().open(data) as table:
        study = study_wallets(table, demo_model(customers))
        paths = write_results(study, table, out)
    _tell(study, paths)
    terminal.say(str(score_demo(study.model, new_customers)))


def write_results(
    study: "WalletStudy", table: "TableSource", out: Path, verbatim: bool = False, run: "Runner | None" = None
) -> list[Path]:
    """Every file, or none."""
    from winnable.report.wallet import wallet_report
    from winnable.workflows.batches import run_here
    from winnable.workflows.results import MODEL, REPORT, SUMMARY, to_json, write_folder
    from winnable.workflows.wallet_scoring import score_wallets

    others = {} if study.attainable is None else {ATTAINABLE_MODEL: study.attainable}

    def write_wallets(path: Path) -> None:
        for note in score_wallets([study.model, *others.values()], table, path, verbatim, run or run_here).notes:
            warn(note)

    texts = {REPORT: wallet_report(study), SUMMARY: to_json(study.to_dict())}
    models = {name: model.save for name, model in {MODEL: study.model, **others}.items()}
    return write_folder(out, {WALLETS: write_wallets, **texts, **models})


def _tell(study: "WalletStudy", paths: list[Path]) -> None:
    summary = study.model.summary()
    lines = [summary.headline, summary.assumptions[0].statement, summary.on_intervals, summary.anova.verdict]
    terminal.deliver("\n".join(lines), paths)
