"""A whole analysis as one object: the model, the plain answers, the summary and the report."""

import html
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from winnable.io import open_table
from winnable.parameters import RandomState
from winnable.report.answers import answers, lead
from winnable.report.money import earnings
from winnable.report.scale import arm_name
from winnable.report.uplift import uplift_report
from winnable.workflows.findings import Findings
from winnable.workflows.fitting import fit_table
from winnable.workflows.pricing import PriceList
from winnable.workflows.results import MODEL, REPORT, SUMMARY, to_json, write_folder
from winnable.workflows.roles import Roles
from winnable.workflows.summary import summarize


def analyze(
    table: Any,
    *,
    treatment: str,
    outcome: str | None = None,
    model: Any = "auto",
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    **roles: Any,
) -> "Analysis":
    """Do what `winnable fit` does: check an experiment, fit a model, and test it on rows that it did not see.

    Id columns and rows with a blank arm or outcome are left out, with a warning.

    Parameters
    ----------
    table : a pandas, polars or Arrow table, or the path of a file
    treatment, outcome : column names
    model : str or estimator
        A name that `winnable fit --model` takes, or an uplift estimator, of which copies are fitted. Their control,
        positive, assignment, vouch, random_state and n_jobs are those given here.
    control, positive, assignment, vouch
        As for every estimator.
    features, ignore : column names
        The columns to use, or those not to. By default, every column that has no other role.
    minimize : bool
        The outcome is a harm. Uplift stays treated minus control, and rows are ranked by harm avoided.
    weight, propensity, unit : column names
        `propensity` is the chance of treatment, or a column an arm. `unit` is the group that was randomized.
    independent_rows : bool
        Rows that share an id were still randomized one by one.
    time, event, horizon, measure, event_label
        A censored outcome, in place of `outcome`: two column names, and the rest as for `survival_outcome`.
    good_event : bool
        The event is welcome, as a recovery is. Otherwise it is a harm, with no need for `minimize`.
    where : mapping
        A label for each of some columns. Only rows that have them all are used.
    value, margin, cost, conversion_cost
        Prices, for a profit curve. Each amount is a number or a column's name, and a cost may be a mapping by
        treatment. `value` is the worth of one success, or of one harm avoided, of which you keep `margin`.
    """
    prices = PriceList.check(*(roles.pop(name, None) for name in ("value", "cost", "conversion_cost", "margin")))
    job = (Roles(treatment, outcome, prices=prices, **roles), model, random_state, n_jobs)
    if isinstance(table, str | os.PathLike):
        with open_table(table, n_jobs=n_jobs) as source:
            return Analysis(fit_table(source, *job))
    return Analysis(fit_table(table, *job))


class Analysis:
    """`model` was fitted on all rows. `findings` has the curves and estimates, from rows held out."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings

    @property
    def model(self) -> Any:
        return self.findings.model

    def summary(self) -> dict[str, Any]:
        """What summary.json holds."""
        return summarize(self.findings)

    def to_frame(self) -> pd.DataFrame:
        """A row a treatment: its effect, its area above random and the share worth treating."""
        frame = pd.DataFrame.from_dict(self.summary()["arms"], orient="index").rename_axis("treatment")
        return frame.drop(columns=["importance", "scores", "comparisons", "profit", "type_shares"], errors="ignore")

    @cached_property
    def report(self) -> str:
        """A page of HTML that needs no network."""
        return uplift_report(self.findings)

    def files(self) -> dict[str, Any]:
        """What `save` writes, by name."""
        model = {} if self.model is None else {MODEL: self.model.save}
        return {**model, REPORT: self.report, SUMMARY: to_json(self.summary())}

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write model.winnable, report.html and summary.json, together or not at all."""
        return write_folder(folder, self.files())

    def __repr__(self) -> str:
        data, lines = self.findings.data, [" ".join(lead(self.findings))]
        if data.estimated_propensity:
            lines.append("This assumes that nothing outside the features steered both treatment and outcome.")
        for effect in self.findings.effects:
            lines += ["", f"{arm_name(data, effect.treatment)}, against {arm_name(data, data.arms.control)}"]
            for answer in answers(self.findings, effect):
                lines += [f"  {answer.question} {answer.verdict}.", f"    {answer.detail}"]
        if self.findings.money is not None:
            lines += ["", *earnings(self.findings.money, data)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles out of the notebook.
        style = "width:100%;height:44rem;border:0"
        return (
            f'<div><iframe sandbox title="Report" style="{style}" srcdoc="{html.escape(self.report)}"></iframe></div>'
        )
