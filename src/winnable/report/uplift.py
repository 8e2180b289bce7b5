"""The report of `winnable fit` and `winnable evaluate`."""

from typing import Any

import numpy as np
import pandas as pd

from winnable.evaluation.estimate import Estimate
from winnable.report import charts, money, secondary
from winnable.report.answers import answers, lead, relative_subject, relative_text, still_holds
from winnable.report.page import lay_out, render
from winnable.report.scale import Scale, arm_name
from winnable.workflows.fit.findings import Findings
from winnable.workflows.fit.roles import Roles

_MOST_BALANCE_ROWS = 8


def uplift_report(findings: Findings) -> str:
    data, rivals = findings.data, _rivals_of_rules(findings)
    page = render(
        "uplift.html",
        findings=findings,
        data=data,
        scale=Scale.of(data),
        names={label: arm_name(data, label) for label in data.arms.labels},
        is_fit=findings.model is not None,
        lead=lead(findings),
        still_holds=still_holds(findings),
        relative={effect.treatment: relative_text(effect) for effect in findings.effects},
        relative_subject=relative_subject(data),
        settings=_settings(findings),
        answers={effect.treatment: answers(findings, effect) for effect in findings.effects},
        worst_balance=_worst_balance(data.balance),
        model=_about(findings.model),
        is_trial=data.is_trial,
        money_scale=Scale.of_money(data),
        plan=money.plan_statement(findings),
        terms=money.terms(data),
        share_text=money.share_text,
        contest_scale=money.contest_scale(data),
        contest_verdict=findings.contest and money.contest_verdict(findings),
        choices=findings.money and money.choices(findings.money, data),
        likeliest=money.likeliest(data),
        rivals=rivals,
        rules_beat_one_action=all(gain.lower > 0 for _, gain in rivals),
        charts=charts,
        secondary=secondary,
        lay_out=lay_out,
    )
    # A browser may break the line between a minus and a currency sign, and a loss would then read as a gain.
    sign = data.roles.currency
    return page.replace(f"−{sign}", f"−\u2060{sign}") if sign and not sign.isalpha() else page


def _rivals_of_rules(findings: Findings) -> list[tuple[str, Estimate]]:
    """The lead of the simple rules over giving everyone the same, signed so that more is better."""
    data, policy = findings.data, findings.segments.policy
    if policy is None:
        return []
    sign = -1.0 if data.outcome.minimize and findings.money is None else 1.0
    leads = {"Nobody": policy.value.over_nobody}
    leads |= {f"Everybody: {arm_name(data, label)}": gain for label, gain in policy.value.over_everybody.items()}
    # Rules that are one of these actions have no lead over it.
    return [(name, gain.scaled(sign)) for name, gain in leads.items() if gain.variance]


def _settings(findings: Findings) -> list[str]:
    """Those that are not at their defaults. Prices, limits and columns in use have their own places in the report."""
    if findings.provenance is None:
        return []
    defaults = vars(Roles("arm", "outcome")) | {"treatment": None, "outcome": None, "model": None, "random_state": None}
    return [
        f"{name} = {', '.join(map(str, given)) if isinstance(given, list | tuple) else given}"
        for name, given in findings.provenance.settings.items()
        if name in defaults and name not in ("features", "title") and given != defaults[name]
    ]


def _worst_balance(balance: pd.DataFrame | None) -> list[dict[Any, Any]]:
    """Each feature's largest gap between arms, the largest first."""
    if balance is None:
        return []
    known = balance.dropna(subset="difference").sort_values("difference", key=np.abs, ascending=False, kind="stable")
    return list(known.drop_duplicates("feature").head(_MOST_BALANCE_ROWS).to_dict("records"))


def _about(model: Any) -> dict[str, Any]:
    """What a model can say of itself: a tree is drawn, and a blend lists what it chose."""
    about: dict[str, Any] = {"name": type(model).__name__, "tree": None, "candidates": None}
    if hasattr(model, "nodes"):
        about |= {"tree": charts.tree_chart(model), "rules": model.rules()}
    if hasattr(model, "candidates_"):
        about |= {"candidates": model.candidates_.to_dict("records"), "choice": model.describe().splitlines()}
    return about
