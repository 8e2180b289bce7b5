"""`winnable evaluate`."""

from dataclasses import replace
from typing import Annotated

from winnable.cli import terminal
from winnable.cli.experiment_options import ExperimentOptions
from winnable.cli.options import DEFAULT_SEED, Data, Jobs, OutFolder, Reading, Scheduler, Seed, backend_at, option
from winnable.cli.price_options import LimitOptions, PriceOptions, ReportOptions, priced_roles


def evaluate(
    *,
    data: Data,
    out: OutFolder,
    score: Annotated[list[str] | None, option("COL", "Predicted uplift, or any ranking. Repeat it to compare.")] = None,
    action: Annotated[list[str] | None, option("COL", "A list to compare: the arm that each row should get.")] = None,
    experiment: ExperimentOptions,
    features: Annotated[list[str] | None, option("A,B", "Columns to adjust for, which narrows the bands.")] = None,
    ignore: Annotated[list[str] | None, option("A,B", "Columns not to test: any measured after treatment.")] = None,
    prices: PriceOptions,
    limits: LimitOptions,
    report: ReportOptions,
    seed: Seed = DEFAULT_SEED,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    reading: Reading,
) -> None:
    """Test scores and lists against an experiment, and against each other.

    The scores' model must not have seen these rows. The file's other columns are tested for predicting the arm,
    unless the assignment is declared random. Writes report.html and summary.json. With a value and costs, they
    also show which earns most.
    """
    from winnable.report.analysis import Analysis
    from winnable.workflows.fit.evaluate import evaluate_table
    from winnable.workflows.results import check_folder

    check_folder(out, "evaluate")
    with backend_at(scheduler) as backend, reading.open(data, jobs, tell_notes=False) as table:
        roles = experiment.roles(table, scores=score, actions=action, features=features, ignore=ignore)
        roles = replace(roles, **priced_roles(prices, limits, report, table.columns))
        analysis = Analysis(evaluate_table(table, roles, seed, jobs, backend))
    terminal.deliver(repr(analysis), analysis.save(out))
