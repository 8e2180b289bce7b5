"""The answers to the secondary questions, in words. The report and the terminal say the same."""

import math
from collections.abc import Iterator
from dataclasses import replace

from winnable.arrays import Label
from winnable.evaluation.estimate import Estimate, Interval
from winnable.evaluation.multiplicity import SIGNIFICANCE
from winnable.evaluation.secondary.arms import Comparisons
from winnable.evaluation.secondary.projection import Slope
from winnable.evaluation.secondary.risk import RiskEffects
from winnable.report.numbers import MISSING, amount, p_value, percent, whole
from winnable.report.scale import Scale, arm_name
from winnable.workflows.fit.findings import Findings


def sentences(findings: Findings) -> list[str]:
    """One for each answer that was asked for."""
    found, data = findings.answers, findings.data
    lines = list(guardrail_sentences(findings))
    for label in data.arms.treatments:
        said = [say(findings, label) for asked, say in _BY_TREATMENT if label in getattr(found, asked)]
        lines += [f"{arm_name(data, label)}: {one}" if len(data.arms) > 2 else one for one in said]
    lines += [comparison_sentence(findings, one) for one in (found.factorial, found.arms) if one is not None]
    return lines


def receipt_sentence(findings: Findings, label: Label) -> str:
    effect, scale = findings.answers.if_received[label], Scale.of(findings.data)
    moved = f"Assignment changed what {percent(abs(effect.moved.value), 1)} received"
    if effect.note:
        return f"{moved}, too few to tell from chance, so the effect of receiving it cannot be told."
    value, lower, upper = (
        amount(end * scale.factor, signed=True) for end in (effect.value, effect.lower, effect.upper)
    )
    change = f"{value}{scale.unit} (95% interval {lower} to {upper})"
    return f"{moved}. Among them, receiving it changed {scale.subject} by {change}."


def guardrail_scale(findings: Findings, name: str) -> Scale:
    return Scale(f"“{name}”", findings.answers.guardrail_outcomes[name].is_rate, minimize=True)


def guardrail_sentences(findings: Findings) -> Iterator[str]:
    if (effects := findings.answers.guardrails) is None:
        return
    shown = [key for key, p in effects.p_values.items() if p < SIGNIFICANCE]
    for name, label in shown:
        change = guardrail_scale(findings, name).stated(effects.estimates[name, label])
        yield f"Giving everybody “{arm_name(findings.data, label)}” changes “{name}” by {change}."
    if len(shown) < len(effects.p_values):
        yield f"No {'other ' * bool(shown)}effect on a guardrail was shown."


def subgroup_sentence(findings: Findings, label: Label) -> str:
    p_values = findings.answers.subgroups[label].p_values
    if shown := [f"“{name}” ({p_value(p)})" for name, p in p_values.items() if p < SIGNIFICANCE]:
        return f"Of the subgroups named in advance, the effect differs by {' and by '.join(shown)}."
    return "The effect was not shown to differ between any of the subgroups named in advance."


def risk_sentence(findings: Findings, label: Label) -> str:
    found = findings.answers.by_risk[label]
    overall, word = _overall_ratio(found), "risk" if findings.data.is_trial else "baseline"
    if len(found.groups) < 2:
        return f"{overall}No column predicts the outcome, so there are no groups of higher and lower {word}."
    if found.follows_risk:
        return (
            f"{overall}The relative effect is about the same at every {word} ({p_value(found.relative_p_value)}), "
            f"while the absolute effect is not ({p_value(found.absolute_p_value)}). So targeting along it is only "
            f"picking high {word}."
        )
    if found.relative_p_value < SIGNIFICANCE:
        absolute = "so does" if found.absolute_p_value < SIGNIFICANCE else "no change was shown in"
        relative = f"The relative effect changes with {word} ({p_value(found.relative_p_value)})"
        return f"{overall}{relative}, and {absolute} the absolute effect."
    if found.absolute_p_value < SIGNIFICANCE:
        return f"{overall}The absolute effect changes with {word} ({p_value(found.absolute_p_value)})."
    return f"{overall}The effect was not shown to change with {word}, on either scale."


def _overall_ratio(found: RiskEffects) -> str:
    if found.overall.ratio.note:
        return ""
    needed = f", and the number needed to treat is {number_needed(found.overall.number_needed)}" * found.is_rate
    return f"The {'risk ' * found.is_rate}ratio is {ratio(found.overall.ratio)}{needed}. "


def ratio(value: Interval) -> str:
    return MISSING if value.note else f"{value.value:.2f} ({value.lower:.2f} to {value.upper:.2f})"


def number_needed(value: Interval) -> str:
    if math.isfinite(value.upper):
        return f"{whole(value.value)} ({whole(value.lower)} to {whole(value.upper)})"
    return f"{whole(value.lower)} or more" if math.isfinite(value.lower) else MISSING


def slope_row(slope: Slope) -> tuple[str, Estimate]:
    if slope.step is None:
        return slope.term + (f", against {slope.against}" if slope.against else ""), slope.estimate
    return f"Each {slope.step:,.10g} more of {slope.term}", slope.estimate.scaled(slope.step)


def projection_sentence(findings: Findings, label: Label) -> str:
    scale = Scale.of(findings.data)
    rows = [slope_row(slope) for slope in findings.answers.projection[label].slopes if slope.p_value < SIGNIFICANCE]
    said = [f"{name} adds {scale.stated(estimate)} to the effect." for name, estimate in rows]
    return " ".join(said) or "The effect was not shown to rise or fall along any of the columns of the projection."


def comparison_sentence(findings: Findings, found: Comparisons) -> str:
    scale, kind = (
        Scale.of(findings.data),
        "Arm against arm" if found is findings.answers.arms else "In the factorial design",
    )
    shown = [
        f"{name} is {scale.change(found.estimates[name])}" for name, p in found.p_values.items() if p < SIGNIFICANCE
    ]
    listed = (
        "; ".join(shown) if 0 < len(shown) <= 3 else f"{len(shown)} of the {len(found.p_values)} differences were shown"
    )
    return f"{kind}: {listed}." + " No other difference was shown." * (0 < len(shown) < min(4, len(found.p_values)))


def sensitivity_sentence(findings: Findings, label: Label) -> str:
    found = findings.answers.sensitivity[label]
    if not found.robustness_value_of_interval:
        return "No effect was shown, so there is no finding for a hidden confounder to undo."
    said = (
        f"A hidden confounder would undo the finding if it explained {percent(found.robustness_value_of_interval, 1)} "
        f"of what is left of both the outcome and the treatment, and the whole effect at "
        f"{percent(found.robustness_value, 1)}."
    )
    if enough := [f"“{name}”" for name, strength in found.benchmarks.items() if found.undoes(strength)]:
        return f"{said} One as strong as {' or '.join(enough)} could do so."
    return said + " One as strong as the strongest measured columns could not." * bool(found.benchmarks)


def confounded_estimate(findings: Findings, label: Label, name: str) -> str:
    found, scale = findings.answers.sensitivity[label], Scale.of(findings.data)
    ends = found.interval(found.benchmarks[name].outcome, found.benchmarks[name].treatment)
    return " to ".join(scale.number(replace(found.effect, value=end, limit=math.inf)) for end in ends)


_BY_TREATMENT = (
    ("if_received", receipt_sentence),
    ("subgroups", subgroup_sentence),
    ("by_risk", risk_sentence),
    ("projection", projection_sentence),
    ("sensitivity", sensitivity_sentence),
)
