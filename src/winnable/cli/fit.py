"""`winnable fit`."""

from dataclasses import replace
from typing import Annotated

from winnable.cli import terminal
from winnable.cli.experiment_options import ExperimentOptions, GuardrailOptions, QuestionOptions
from winnable.cli.options import DEFAULT_SEED, Data, Jobs, OutFolder, Reading, Scheduler, Seed, backend_at, option
from winnable.cli.price_options import LimitOptions, PriceOptions, ReportOptions, priced_roles
from winnable.workflows.models import MODELS


def fit(
    *,
    data: Data,
    out: OutFolder,
    experiment: ExperimentOptions,
    features: Annotated[list[str] | None, option("A,B", "The columns to use. By default, all the others.")] = None,
    ignore: Annotated[list[str] | None, option("A,B", "Columns not to use: any measured after treatment.")] = None,
    model: Annotated[str, option("NAME", f"One of {', '.join(MODELS)}. The default is auto.")] = "auto",
    questions: QuestionOptions,
    prices: PriceOptions,
    limits: LimitOptions,
    guardrail_terms: GuardrailOptions,
    report: ReportOptions,
    seed: Seed = DEFAULT_SEED,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    reading: Reading,
) -> None:
    """Learn from an experiment whom the treatment changes.

    Writes model.winnable, report.html and summary.json. With a value and costs, they also show profit.
    """
    with terminal.loading():
        from winnable.report.analysis import Analysis
        from winnable.workflows.fit.job import fit_table
        from winnable.workflows.results import check_folder

    check_folder(out, "fit")
    with backend_at(scheduler) as backend, reading.open(data, jobs, tell_notes=False) as table:
        roles = experiment.roles(table, features=features, ignore=ignore)
        roles = replace(roles, **priced_roles(prices, limits, report, table.columns))
        roles = replace(roles, **questions.roles(table.columns), guardrail_terms=guardrail_terms.terms())
        analysis = Analysis(fit_table(table, roles, model, seed, jobs, backend))
    terminal.deliver(repr(analysis), analysis.save(out))
