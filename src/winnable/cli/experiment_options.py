"""The options that describe an experiment, and the further questions that may be asked of it."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from winnable.cli.options import flag, option, split_names
from winnable.cli.price_options import MONEY, Repeated, amounts_by_name
from winnable.errors import InputError

if TYPE_CHECKING:
    from winnable.decisions.guardrails import GuardrailTerms
    from winnable.io import TableSource
    from winnable.workflows.fit.roles import Roles

_DESIGN = "How rows came by their arms"
_CENSORED = "A censored outcome, in place of --outcome"
_MORE = "Further questions"


@dataclass(frozen=True)
class ExperimentOptions:
    treatment: Annotated[list[str], option("COL", "The column with each row's arm, or two that were crossed.")]
    control: Annotated[str | None, option("LABEL", "The control arm. Not needed for 0/1 arms.")] = None
    dose: Annotated[bool, flag("--dose", "The arms are amounts of one treatment, such as a discount.")] = False
    outcome: Annotated[str | None, option("COL", "What the treatment should change: yes/no, or an amount.")] = None
    positive: Annotated[str | None, option("LABEL", "The outcome that is counted, if not 1 or yes.")] = None
    minimize: Annotated[bool, flag("--minimize", "The outcome is a harm, such as churn or relapse.")] = False
    vouch: Annotated[list[str] | None, option("A,B", "Columns close to the outcome, but known beforehand.")] = None

    assignment: Annotated[
        str, option("HOW", "random: trust the design. observational: correct for it. By default it is tested.", _DESIGN)
    ] = "check"
    propensity: Annotated[list[str] | None, option("COL", "The chance of treatment, or a column an arm.", _DESIGN)] = (
        None
    )
    strata: Annotated[list[str] | None, option("A,B", "Arms were drawn within these columns' groups.", _DESIGN)] = None
    adjust_for: Annotated[
        list[str] | None, option("A,B", "Columns from before treatment, to allow for but not to score with.", _DESIGN)
    ] = None
    population: Annotated[str, option("WHO", "Whose effect: all (the default), treated or overlap.", _DESIGN)] = "all"
    unit: Annotated[str | None, option("COL", "The group that was randomized, such as a school.", _DESIGN)] = None
    independent_rows: Annotated[
        bool, flag("--independent-rows", "Rows that share an id were still randomized one by one.", _DESIGN)
    ] = False
    weight: Annotated[str | None, option("COL", "Sampling weights.", _DESIGN)] = None
    count: Annotated[str | None, option("COL", "How many people each row stands for.", _DESIGN)] = None
    where: Annotated[list[str] | None, option("COL=LABEL", "Use only such rows: those randomized.", _DESIGN)] = None

    time: Annotated[str | None, option("COL", "The time to the event or the last contact.", _CENSORED)] = None
    event: Annotated[str | None, option("COL", "1 for the event, 0 if censored.", _CENSORED)] = None
    horizon: Annotated[float | None, option("T", "The time at which survival is judged.", _CENSORED)] = None
    measure: Annotated[str, option("NAME", "survival (the default), or rmst: restricted mean.", _CENSORED)] = "survival"
    event_label: Annotated[str | None, option("LABEL", "The value that means the event, if not 1.", _CENSORED)] = None
    competing: Annotated[
        list[str] | None, option("A,B", "Values that mean another event, which rules it out.", _CENSORED)
    ] = None
    good_event: Annotated[bool, flag("--good-event", "Sooner is better, as for a recovery.", _CENSORED)] = False

    def roles(self, table: "TableSource", **column_lists: list[str] | None) -> "Roles":
        """`column_lists` are the command's own options that name columns."""
        from winnable.workflows.fit.roles import Roles

        lists = {
            "treatment": self.treatment,
            "vouch": self.vouch,
            "propensity": self.propensity,
            "strata": self.strata,
            "adjust_for": self.adjust_for,
        }
        lists |= column_lists
        settings: dict[str, Any] = asdict(self) | {
            role: split_names(names, table.columns) for role, names in lists.items()
        }
        if len(settings["treatment"]) == 2 and self.control is not None:
            settings["control"] = [label.strip() for label in self.control.split(",")]
        settings["competing"] = split_names(self.competing) or None
        settings["where"] = _conditions(self.where or [])
        return Roles(**settings)


def _conditions(texts: list[str]) -> dict[str, str]:
    conditions: dict[str, str] = {}
    for text in texts:
        name, equals, label = text.partition("=")
        if not equals or name.strip() in conditions:
            raise InputError(f"--where is {text!r}. Give one label for a column, as COL=LABEL.")
        conditions[name.strip()] = label
    return conditions


@dataclass(frozen=True)
class QuestionOptions:
    received: Annotated[str | None, option("COL", "Who really got the treatment: gives the effect on them.", _MORE)] = (
        None
    )
    guardrails: Annotated[Repeated, option("A,B", "Other outcomes that must not get worse.", _MORE)] = None
    subgroups: Annotated[Repeated, option("A,B", "Columns whose groups were named in advance.", _MORE)] = None
    by_risk: Annotated[bool, flag("--by-risk", "The effect by baseline risk, absolute and relative.", _MORE)] = False
    projection: Annotated[Repeated, option("A,B", "The effect as a straight line in these columns.", _MORE)] = None
    compare_arms: Annotated[bool, flag("--compare-arms", "Every arm against every other.", _MORE)] = False
    sensitivity: Annotated[bool, flag("--sensitivity", "How strong a hidden confounder would have to be.", _MORE)] = (
        False
    )

    def roles(self, columns: Collection[str]) -> dict[str, Any]:
        lists = ("guardrails", "subgroups", "projection")
        return asdict(self) | {name: split_names(getattr(self, name), columns) for name in lists}


@dataclass(frozen=True)
class GuardrailOptions:
    guardrail_cost: Annotated[Repeated, option("[COL=]N", "The cost of one more of a guardrail.", MONEY)] = None
    guardrail_cap: Annotated[
        Repeated, option("[COL=]N", "The most that a guardrail may rise by, per head of the whole list.", MONEY)
    ] = None

    def terms(self) -> "GuardrailTerms":
        from winnable.decisions.guardrails import GuardrailTerms

        costs = amounts_by_name(self.guardrail_cost, "--guardrail-cost")
        return GuardrailTerms.check(costs, amounts_by_name(self.guardrail_cap, "--guardrail-cap"))
