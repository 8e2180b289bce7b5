"""The findings as plain values, for summary.json."""

from typing import Any

from winnable._version import __version__
from winnable.arrays import Label
from winnable.decisions.profit import Payoff
from winnable.evaluation.estimate import Estimate, Interval
from winnable.explain.policy import PolicyTree
from winnable.workflows.fit.contest import Contest, ProfitGap, Rivalry
from winnable.workflows.fit.evidence import Effect, Ranking
from winnable.workflows.fit.findings import Findings
from winnable.workflows.fit.periods import Change, Stability
from winnable.workflows.fit.questions import Answers
from winnable.workflows.results import plain_values

_UNTESTED = {"auuc": None, "auuc_p_value": None, "beats_random": False}


def summarize(findings: Findings) -> dict[str, Any]:
    data = findings.data
    summary = {
        "rows": data.n_rows,
        "features": data.features,
        "treatment": data.arms.name,
        "control": data.arms.control,
        "outcome": data.outcome.name,
        "positive": data.outcome.positive,
        "minimize": data.outcome.minimize,
        "assignment": "propensity" if data.roles.propensity else data.roles.assignment,
        "unit": data.roles.unit,
        "strata": data.strata,
        "adjust_for": data.roles.adjust_for,
        "count": data.roles.count,
        "population": data.roles.population,
        "where": data.roles.where,
        "units": data.n_units,
        "control_rows": data.by_arm["rows"].iloc[0],
        "control_mean": data.by_arm["mean"].iloc[0],
        "arms": {effect.treatment: _arm(findings, code, effect) for code, effect in enumerate(findings.effects, 1)},
        "dose_response": _dose_response(findings),
        "rows_without_overlap": data.rows_without_overlap,
        "left_out": {"ids": data.id_columns, "blank_outcome": data.blank_outcomes, "blank_arm": data.blank_arms},
    }
    if findings.model is not None:
        summary["model"] = type(findings.model).__name__
        summary["holdout"] = findings.holdout and vars(findings.holdout)
        summary["rules"] = findings.segments.policy and _rules(findings.segments.policy)
    summary["profit"] = findings.money and _plan(findings.money.best, findings)
    for key, found in {"arm_comparisons": findings.answers.arms, "factorial": findings.answers.factorial}.items():
        summary |= {} if found is None else {key: found.to_frame().to_dict("index")}
    if findings.contest is not None:
        summary |= _contest(findings.contest, findings)
    if findings.stability is not None:
        summary["latest_period"] = _stability(findings.stability)
    if (provenance := findings.provenance) is not None:
        summary["settings"] = provenance.settings
        summary["input"] = {"name": data.source or None, "sha256": provenance.sha256, "reading": provenance.reading}
    return dict(plain_values(summary | {"notes": findings.notes, "seed": findings.seed, "version": __version__}))


def _dose_response(findings: Findings) -> list[dict[str, float]] | None:
    if (curve := findings.dose_response) is None:
        return None
    points = zip(curve.levels, *curve.at(curve.levels), strict=True)
    return [dict(zip(("dose", "effect", "lower", "upper"), point, strict=True)) for point in points]


def _arm(findings: Findings, code: int, effect: Effect) -> dict[str, Any]:
    estimate, rankings = effect.estimate, findings.rankings_of(effect.treatment)
    arm = {
        "rows": findings.data.by_arm["rows"].iloc[code],
        "mean": findings.data.by_arm["mean"].iloc[code],
        "effect": estimate.value,
        "effect_se": estimate.standard_error,
        "effect_lower": estimate.lower,
        "effect_upper": estimate.upper,
        "effect_p_value": estimate.p_value,
        "relative_effect": effect.relative and dict(zip(("value", "lower", "upper"), effect.relative, strict=True)),
        "unadjusted_effect": effect.unadjusted.value,
        "unadjusted_effect_se": effect.unadjusted.standard_error,
        **(_ranking(rankings[0]) if rankings else _UNTESTED),
        "share_to_treat": findings.share_to_treat(effect),
    }
    if findings.data.blank_outcomes:
        arm["tipping_point"] = effect.tipping_point
    arm |= {f"effect_on_{name}_event": _interval(estimate) for name, estimate in effect.beside.items()}
    arm |= _answers(findings.answers, effect.treatment)
    if findings.importance is not None:
        arm["importance"] = findings.importance.iloc[:, code - 1].sort_values(ascending=False).to_dict()
    if findings.model is not None and findings.decision is not None:
        line = findings.decision.rule.only(code - 1).shrinkage
        arm["shrinkage"] = {"effect": line.effects[0], "slope": line.slopes[0], "centre": line.centres[0]}
    if findings.money is not None:
        arm["profit"] = _profit(findings.money.alone[effect.treatment])
    if (types := findings.segments.types.get(effect.treatment)) is not None:
        arm["type_shares"] = types.bounds.to_dict("index")
    if findings.model is None:
        arm["scores"] = {ranking.score: _ranking(ranking) for ranking in rankings}
        arm["comparisons"] = [_rivalry(one) for one in findings.rivalries if one.treatment == effect.treatment]
    return arm


def _answers(found: Answers, label: Label) -> dict[str, Any]:
    """Only those that were asked for."""
    keys: dict[str, Any] = {}
    if (received := found.if_received.get(label)) is not None:
        keys["effect_if_received"] = {**_ends(received), "moved": _interval(received.moved)}
    if (rails := found.guardrails) is not None:
        own = [key for key in rails.estimates if key[1] == label]
        keys["guardrails"] = {key[0]: {**_ends(rails.estimates[key]), "p_value": rails.p_values[key]} for key in own}
    if label in found.subgroups:
        keys["subgroups"] = found.subgroups[label].to_frame().to_dict("records")
    if (risk := found.by_risk.get(label)) is not None:
        tests = {name: getattr(risk, name) for name in ("absolute_p_value", "relative_p_value", "follows_risk")}
        keys["by_risk"] = {"groups": risk.to_frame().to_dict("index"), **tests}
    if label in found.projection:
        keys["projection"] = found.projection[label].to_frame().to_dict("index")
    if (bound := found.sensitivity.get(label)) is not None:
        values = {name: getattr(bound, name) for name in ("robustness_value", "robustness_value_of_interval")}
        keys["sensitivity"] = {**values, "benchmarks": bound.to_frame().to_dict("index")}
    return keys


def _ends(estimate: Estimate | Interval) -> dict[str, float]:
    return {"value": estimate.value, "lower": estimate.lower, "upper": estimate.upper}


def _ranking(ranking: Ranking) -> dict[str, Any]:
    auuc = ranking.curve.auuc
    return {
        "auuc": auuc.value,
        "auuc_se": auuc.standard_error,
        "auuc_lower": auuc.lower,
        "auuc_upper": auuc.upper,
        "auuc_p_value": ranking.own_p_value,
        "auuc_p_value_adjusted": ranking.p_value,
        "beats_random": ranking.beats_random,
    }


def _interval(estimate: Estimate | None) -> dict[str, float] | None:
    return None if estimate is None else _ends(estimate)


def _profit(payoff: Payoff) -> dict[str, Any]:
    curve, buyers = None, payoff.buyers
    if payoff.curve is not None:
        table = payoff.curve.to_frame(21).rename(columns={"fraction": "share", "gain": "profit"})
        table["random"] = table["share"] * payoff.curve.gain[-1]
        curve = table.to_dict("list") | ({"likeliest_buyers": buyers.to_frame(21)["gain"].tolist()} if buyers else {})
    return {
        "share_to_treat": payoff.share,
        "cost_per_head": payoff.cost,
        "per_head": _interval(payoff.profit),
        "everybody": _interval(payoff.everybody),
        "likeliest_buyers": _interval(buyers.gain_at(payoff.share) if buyers else None),
        "over_everybody": _interval(payoff.over_everybody),
        "over_random": _interval(payoff.over_random),
        "curve": curve,
    } | ({"guardrails": {name: _ends(one) for name, one in payoff.side_effects.items()}} if payoff.side_effects else {})


def _plan(payoff: Payoff, findings: Findings) -> dict[str, Any]:
    return _profit(payoff) | {"shares": dict(zip(findings.data.arms.treatments, payoff.shares, strict=True))}


def _contest(contest: Contest, findings: Findings) -> dict[str, Any]:
    def gap(one: ProfitGap) -> dict[str, Any]:
        return _pair(one.first, one.second, one.difference, one.p_value)

    return {
        "best_score": contest.best_score,
        "best_candidate": contest.best,
        "candidates": {name: _plan(payoff, findings) for name, payoff in contest.payoffs.items()},
        "differences": [gap(one) for one in contest.gaps],
    }


def _stability(stability: Stability) -> dict[str, Any]:
    def change(one: Change) -> dict[str, Any]:
        return {"earlier": _interval(one.earlier), "latest": _interval(one.latest), "p_value_adjusted": one.p_value}

    return {
        "since": stability.since,
        "rows": stability.rows,
        "has_changed": stability.has_changed,
        "effect": {label: change(one) for label, one in stability.effects.items()},
        "auuc": {label: change(one) for label, one in stability.rankings.items()},
        "profit_per_head": _interval(stability.profit),
    }


def _rules(policy: PolicyTree) -> dict[str, Any]:
    return {
        "rules": policy.to_frame().to_dict("records"),
        "over_nobody": _interval(policy.value.over_nobody),
        "over_everybody": {label: _interval(gain) for label, gain in policy.value.over_everybody.items()},
    }


def _rivalry(rivalry: Rivalry) -> dict[str, Any]:
    return _pair(rivalry.first, rivalry.second, rivalry.comparison.difference, rivalry.p_value)


def _pair(first: str, second: str, difference: Estimate, p_value: float) -> dict[str, Any]:
    return {
        "first": first,
        "second": second,
        "difference": difference.value,
        "lower": difference.lower,
        "upper": difference.upper,
        "p_value": difference.p_value,
        "p_value_adjusted": p_value,
    }
