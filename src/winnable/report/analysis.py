"""A whole analysis as one object: the model, the plain answers, the summary and the report."""

import html
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from winnable.arrays import Label
from winnable.decisions.constraints import Limits
from winnable.decisions.guardrails import GuardrailTerms
from winnable.decisions.price_list import PriceList
from winnable.io import open_table
from winnable.parameters import RandomState, suggesting_keywords
from winnable.report.answers import answers, lead, still_holds
from winnable.report.money import earnings
from winnable.report.scale import arm_name
from winnable.report.secondary import sentences
from winnable.report.uplift import uplift_report
from winnable.workflows.fit.findings import Findings
from winnable.workflows.fit.job import fit_table
from winnable.workflows.fit.roles import Roles
from winnable.workflows.fit.summary import summarize
from winnable.workflows.models import agreed_settings
from winnable.workflows.results import MODEL, REPORT, SUMMARY, to_json, write_folder

Names = str | Sequence[str] | None


@suggesting_keywords
def analyze(
    table: Any,
    *,
    treatment: str | Sequence[str],
    outcome: str | None = None,
    control: Label | Sequence[Label] | None = None,
    dose: bool = False,
    positive: Label | None = None,
    minimize: bool = False,
    features: Names = (),
    ignore: Names = (),
    vouch: Names = (),
    model: Any = "auto",
    assignment: str | None = None,
    propensity: Names = (),
    strata: Names = (),
    adjust_for: Names = (),
    population: str = "all",
    unit: str | None = None,
    independent_rows: bool = False,
    weight: str | None = None,
    count: str | None = None,
    where: Mapping[str, Label] | None = None,
    time: str | None = None,
    event: str | None = None,
    horizon: float | None = None,
    measure: str = "survival",
    event_label: Label | None = None,
    competing: Label | Sequence[Label] | None = None,
    good_event: bool = False,
    received: str | None = None,
    guardrails: Names = (),
    subgroups: Names = (),
    by_risk: bool = False,
    projection: Names = (),
    compare_arms: bool = False,
    sensitivity: bool = False,
    value: float | str | None = None,
    margin: float | None = None,
    cost: Any = None,
    conversion_cost: Any = None,
    cost_per_dose: float | None = None,
    conversion_cost_per_dose: float | None = None,
    value_per_unit: bool = False,
    budget: float | None = None,
    max_contacts: int | Mapping[Label | None, int] | None = None,
    guardrail_cost: float | Mapping[str, float] | None = None,
    guardrail_cap: float | Mapping[str, float] | None = None,
    list_rows: int | None = None,
    date: str | None = None,
    title: str | None = None,
    currency: str | None = None,
    people: str | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
) -> "Analysis":
    """Do what `winnable fit` does: check an experiment, fit a model, and test it on rows that it did not see.

    Id columns and rows with a blank arm are left out, and blank outcomes are allowed for, each with a warning.

    Parameters
    ----------
    table : table or path
        A pandas, polars or Arrow table, or the path of a file.
    treatment : str or list of str
        The column with each row's arm. Two columns make a factorial design, whose `control` may then be a pair.
    outcome : str, optional
        The column that the treatment should change: a yes or no, or an amount.
    control : label, optional
        The control arm. It may be left out only for 0/1 or boolean arms.
    dose : bool
        The arms are amounts of one treatment, in a few levels or continuous. The control is 0, or else the lowest.
    positive : label, optional
        The outcome that counts as a success, where that is not 1, True or "yes".
    minimize : bool
        The outcome is a harm. Uplift stays treated minus control, and rows are ranked by harm avoided.
    features, ignore : str or list of str
        The columns to use, or those not to. By default, every column that has no other role is used.
    vouch : str or list of str
        Columns that all but restate the outcome, and that you know were measured before treatment.
    model : str or estimator
        A name that `winnable fit --model` takes, or an uplift estimator, of which copies are fitted. Its `control`,
        `positive`, `assignment` and `vouch` are used unless they conflict with those given here. Its `random_state`
        and `n_jobs` are replaced.
    assignment : {"check", "random", "observational"}, optional
        "check", the default, stops if a column predicts the arm. "random" does not test each column.
        "observational" corrects for what the features show of who was treated.
    propensity : str or list of str
        The column with the probability of treatment, or a column an arm.
    strata : str or list of str
        Columns within whose groups the arms were drawn, each group with its own shares.
    adjust_for : str or list of str
        Columns that came before treatment. They are adjusted for, and are not needed at scoring.
    population : {"all", "treated", "overlap"}
        Whose average effect is reported (the ATE, the ATT or the overlap-weighted effect).
    unit : str, optional
        The column with the group that was randomized, if rows were not.
    independent_rows : bool
        Each row is one person, randomized alone, even if ids repeat or weights look like counts.
    weight : str, optional
        A column of sampling weights.
    count : str, optional
        A column with the number of independent people that each row stands for.
    where : mapping, optional
        A label for each of some columns. Only rows that have them all are used.
    time, event : str, optional
        For a censored outcome, in place of `outcome`: the time to the event or the last contact, and which it was.
    horizon : number, optional
        The time at which survival is judged.
    measure : {"survival", "rmst"}
        The probability of being free of the event at the horizon, or the restricted mean time free of it.
    event_label : label, optional
        The value that means the event, where that is not 1, True or "yes".
    competing : label or list of labels, optional
        The values that mean another event, which rules this one out.
    good_event : bool
        The event is welcome, as a recovery is. Otherwise it is a harm, with no need for `minimize`.
    received : str, optional
        A column that says who really got the treatment. It adds the effect on those whom assignment moved.
    guardrails : str or list of str
        Other outcomes that must not get worse. Each gets its effect, for everybody and under the plan.
    subgroups : str or list of str
        Columns whose groups were named in advance. Each gets its groups' effects, and a test of interaction.
    by_risk : bool
        Add the effect by baseline risk, with the risk ratio and the number needed to treat.
    projection : str or list of str
        Columns on which to give the best linear projection of uplift.
    compare_arms : bool
        Add every arm against every other, with simultaneous intervals.
    sensitivity : bool
        For observational data, add how strong a hidden confounder would have to be to undo the finding.
    guardrail_cost, guardrail_cap : number or mapping, optional
        By guardrail: the cost of one more of it, and the most that it may rise by per head of the whole list.
    value : number or str, optional
        The worth of one success, or of one harm avoided, or a column of them. With a cost, it gives a plan.
    margin : float, optional
        The share of `value` that you keep.
    cost, conversion_cost : number, str or mapping, optional
        The cost of treating a row, and the cost paid only on a success. Each may be a mapping by treatment.
    cost_per_dose, conversion_cost_per_dose : number, optional
        With `dose`: what each unit of the dose adds to those two costs.
    value_per_unit : bool
        The value really is for each unit of an outcome that is an amount, although both look like money.
    budget : number, optional
        The most that the plan may spend.
    max_contacts : int or mapping, optional
        The most rows that it may treat. A mapping caps single treatments, and its key None all of them together.
    list_rows : int, optional
        The length of the list that the limits are for. The default is the number of rows in the experiment.
    date : str, optional
        A column of dates, or of numbered periods. The model is then tested forwards in time, and on the latest period.
    title : str, optional
        The report's heading.
    currency : str, optional
        A sign or a code, such as "£" or "EUR", to go with amounts of money.
    people : str, optional
        What the report calls the rows, such as "patients". By default it goes by the outcome and the columns' names.
    random_state : int, optional
        Fixes the result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. The default is every core.

    Returns
    -------
    Analysis
        The fitted model, the plain answers, the summary and the report.
    """
    settings = {name: given for name, given in locals().items() if name in Roles.__dataclass_fields__}
    settings |= agreed_settings(model, control=control, positive=positive, assignment=assignment, vouch=vouch)
    settings |= {
        "where": {} if where is None else where,
        "prices": PriceList.check(
            value, cost, conversion_cost, margin, value_per_unit, cost_per_dose, conversion_cost_per_dose
        ),
        "dose": dose or getattr(model, "takes_doses", False),
        "limits": Limits.check(budget, max_contacts),
        "guardrail_terms": GuardrailTerms.check(guardrail_cost, guardrail_cap),
    }
    job = (Roles(**settings), model, random_state, n_jobs)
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
        return frame.drop(columns=[name for name in frame if any(isinstance(one, dict | list) for one in frame[name])])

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
        if data.is_observational:
            lines.append("This assumes that nothing outside the features steered both treatment and outcome.")
        for effect in self.findings.effects:
            lines += ["", f"{arm_name(data, effect.treatment)}, against {arm_name(data, data.arms.control)}"]
            for answer in answers(self.findings, effect):
                lines += [f"  {answer.question} {answer.verdict}.", f"    {answer.detail}"]
        if further := sentences(self.findings):
            lines += ["", *further]
        if (latest := still_holds(self.findings)) is not None:
            lines += ["", f"{latest.question} {latest.verdict}.", f"  {latest.detail}"]
        return "\n".join([*lines, *earnings(self.findings)])

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles out of the notebook.
        style = "width:100%;height:44rem;border:0"
        return (
            f'<div><iframe sandbox title="Report" style="{style}" srcdoc="{html.escape(self.report)}"></iframe></div>'
        )
