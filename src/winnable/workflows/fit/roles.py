"""What the user says about a table: which column plays which part, and how rows came by their arms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from winnable.arrays import Label
from winnable.data.experiment import POPULATIONS
from winnable.decisions.constraints import Limits
from winnable.decisions.guardrails import GuardrailTerms
from winnable.decisions.price_list import PriceList
from winnable.errors import InputError, quoted
from winnable.limits import MAX_GUARDRAILS
from winnable.parameters import check_choice, check_flag, check_integer

_ONE_COLUMN = ("treatment", "outcome", "time", "event", "weight", "unit", "count", "factor", "received", "date")
_ASKED = ("guardrails", "subgroups", "projection")
_MANY_COLUMNS = ("features", "ignore", "vouch", "propensity", "scores", "actions", "strata", "adjust_for", *_ASKED)
_LONGEST_TEXT = {"title": 200, "currency": 12, "people": 40}


@dataclass(frozen=True)
class Roles:
    """`winnable.analyze` describes each field. `scores` and `actions` are columns to evaluate."""

    treatment: str
    outcome: str | None = None
    control: Label | None = None
    positive: Label | None = None
    minimize: bool = False
    dose: bool = False
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    vouch: Sequence[str] = ()
    scores: Sequence[str] = ()
    actions: Sequence[str] = ()
    assignment: str = "check"
    propensity: Sequence[str] = ()
    weight: str | None = None
    unit: str | None = None
    strata: Sequence[str] = ()
    adjust_for: Sequence[str] = ()
    count: str | None = None
    population: str = "all"
    independent_rows: bool = False
    time: str | None = None
    event: str | None = None
    event_label: Label | None = None
    competing: Label | Sequence[Label] | None = None
    horizon: float | None = None
    measure: str = "survival"
    good_event: bool = False
    where: Mapping[str, Label] = field(default_factory=dict)
    factor: str | None = None  # a second treatment, crossed with the first
    received: str | None = None
    guardrails: Sequence[str] = ()
    subgroups: Sequence[str] = ()
    by_risk: bool = False
    projection: Sequence[str] = ()
    compare_arms: bool = False
    sensitivity: bool = False
    guardrail_terms: GuardrailTerms = field(default_factory=GuardrailTerms)
    prices: PriceList | None = None
    limits: Limits = field(default_factory=Limits)
    list_rows: int | None = None
    date: str | None = None
    title: str | None = None
    currency: str | None = None
    people: str | None = None

    def __post_init__(self) -> None:
        if isinstance(both := self.treatment, list | tuple) and len(both) in (1, 2):
            object.__setattr__(self, "treatment", both[0])
            object.__setattr__(self, "factor", both[1] if len(both) == 2 else None)
        if isinstance(self.outcome, list | tuple) and all(isinstance(name, str) for name in self.outcome):
            raise InputError("outcome takes one column, the primary one. Name the others in guardrails=.")
        for role in _ONE_COLUMN:
            if not isinstance(getattr(self, role), str | None):
                raise InputError(f"{role} must be the name of a column. Add its values to the table, and name it.")
        for role in _MANY_COLUMNS:
            names = getattr(self, role)
            names = () if names is None else [names] if isinstance(names, str) else names
            object.__setattr__(self, role, tuple(dict.fromkeys(map(str, names))))
        check_flag("dose", self.dose)
        if self.dose and self.factor is not None:
            raise InputError("With [[dose=True|--dose]], name one column of amounts in [[treatment=|--treatment]].")
        self._check_outcome()
        self._check_plan()
        if not isinstance(self.where, Mapping):
            raise InputError(f"where is {self.where!r}. Give a label for each column, as {{column: label}}.")
        if clash := [name for name in self.price_columns if name in (self.treatment, *self.outcome_columns)]:
            raise InputError(f"Column {quoted(clash)} is the arm or the outcome. Price rows by what was known before.")
        check_choice("[[population|--population]]", self.population, POPULATIONS)
        if self.features and self.ignore and not self.is_evaluation:
            raise InputError("Give [[features=|--features]] or [[ignore=|--ignore]], not both.")
        if self.unit and self.independent_rows:
            raise InputError("Give [[unit=|--unit]] or [[independent_rows=True|--independent-rows]], not both.")
        if len(self.guardrails) > MAX_GUARDRAILS:
            raise InputError(
                f"There are {len(self.guardrails)} guardrails, over the limit of {MAX_GUARDRAILS}. Name fewer."
            )
        used = [*self.design_columns, *self.features, *(set(self.described) - {self.unit, *self.propensity})]
        if twice := [name for name in self.design_columns if used.count(name) > 1]:
            raise InputError(f"Column {quoted(twice[:1])} is given two roles. Name a different column for each.")
        if self.date in (self.treatment, *self.outcome_columns, *self.scores, *self.actions, *self.price_columns):
            raise InputError(f"Column {self.date!r} is given two roles. Name a different column for each.")
        if clash := [name for name in self.scores if name in (self.treatment, *self.outcome_columns)]:
            raise InputError(f"Column {quoted(clash)} is the arm or the outcome, so it is no score. Name another.")

    def _check_plan(self) -> None:
        self.guardrail_terms.for_names(self.guardrails)
        if self.prices is None and (self.limits or self.guardrail_terms or self.list_rows is not None):
            raise InputError(
                "Limits, a list's length and a guardrail's terms go with prices. Say what one unit of the outcome is "
                "worth with [[value=|--value]], and what treating a row costs with [[cost=|--cost]]: 0 if it is free."
            )
        if self.list_rows is not None:
            check_integer("[[list_rows|--list-rows]]", self.list_rows, 1)
        for name, longest in _LONGEST_TEXT.items():
            text = getattr(self, name)
            if text is not None and not (isinstance(text, str) and 0 < len(text.strip()) <= longest):
                raise InputError(f"[[{name}|--{name}]] is {quoted([text])}. Give text of 1 to {longest} characters.")

    def _check_outcome(self) -> None:
        censored = "[[time=, event= and horizon=|--time, --event and --horizon]]"
        given = [value is not None for value in (self.time, self.event, self.horizon)]
        if self.outcome is None and not all(given):
            raise InputError(f"Name the outcome with [[outcome=|--outcome]] or, if it is censored, all of {censored}.")
        labelled = self.event_label is not None or self.competing is not None
        refined = labelled or self.measure != "survival" or self.good_event
        if self.outcome is not None and (any(given) or refined):
            raise InputError(
                f"Give either [[outcome=|--outcome]], or {censored} for a censored outcome. "
                "[[measure=, event_label=, competing= and good_event=|--measure, --event-label, --competing and "
                "--good-event]] go only with those three."
            )
        if self.outcome is None and self.positive is not None:
            raise InputError("A censored outcome has no success label. Use [[event_label=|--event-label]].")
        if self.outcome is None and self.minimize:
            raise InputError(
                f"The event ({self.event!r}) already counts as a harm, so leave out [[minimize=|--minimize]]. If it "
                "is welcome, as a recovery or a purchase is, use [[good_event=True|--good-event]]."
            )

    @property
    def is_evaluation(self) -> bool:
        return bool(self.scores or self.actions)

    @property
    def outcome_columns(self) -> list[str]:
        return [name for name in (self.outcome, self.time, self.event) if name is not None]

    @property
    def design_columns(self) -> list[str]:
        """The columns that describe the experiment, and so are never features."""
        names = (self.treatment, *self.outcome_columns, self.weight, self.count, self.unit, *self.propensity)
        return [
            name for name in (*names, self.factor, *self.later_columns, *self.where, *self.actions) if name is not None
        ]

    @property
    def later_columns(self) -> list[str]:
        """What else was measured after treatment."""
        return [name for name in (self.received, *self.guardrails) if name is not None]

    @property
    def declared(self) -> list[str]:
        """The columns that came before treatment and are allowed for. They may be features too."""
        return list(dict.fromkeys([*self.strata, *self.adjust_for]))

    @property
    def described(self) -> list[str]:
        """Those, and the columns along which effects are described. All are read in full, and none is an id."""
        return list(dict.fromkeys([*self.declared, *self.subgroups, *self.projection]))

    @property
    def dates(self) -> list[str]:
        return [] if self.date is None else [self.date]

    @property
    def is_estimated(self) -> bool:
        """Whether any propensities come from a model."""
        return not self.propensity and (self.assignment == "observational" or bool(self.adjust_for))

    @property
    def price_columns(self) -> list[str]:
        return [] if self.prices is None else self.prices.columns

    @property
    def numbers(self) -> list[str]:
        """The columns whose exact values go along with each row. They may be features too."""
        return [*self.scores, *self.price_columns]

    def candidates(self, columns: Sequence[str]) -> list[str]:
        """The columns offered as features. Where scores are evaluated, those not named are only tested."""
        if self.features and (self.assignment == "random" or not self.is_evaluation):
            return list(self.features)
        taken = {*self.design_columns, *self.ignore, *self.adjust_for, *self.scores, self.date} - set(self.features)
        return [name for name in columns if name not in taken]

    def resolved(self, resolve: Callable[[str, str], str]) -> "Roles":
        """With each column as the table spells it. `resolve(name, purpose)` refuses one that is missing."""
        changes: dict[str, Any] = {}
        for role in _ONE_COLUMN:
            if (name := getattr(self, role)) is not None:
                changes[role] = resolve(name, f"[[{role}=|--{role}]]")
        for role in _MANY_COLUMNS:
            purpose = f"--{role[:-1]}" if role in ("scores", "actions") else f"[[{role}=|--{role.replace('_', '-')}]]"
            changes[role] = [resolve(name, purpose) for name in getattr(self, role)]
        changes["where"] = {resolve(name, "[[where=|--where]]"): label for name, label in self.where.items()}
        changes["prices"] = self.prices and self.prices.resolved(lambda name: resolve(name, "a value or a cost"))
        return replace(self, **changes)
