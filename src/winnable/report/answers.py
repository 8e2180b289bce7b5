"""The plain answers with which a report opens, and which a command prints."""

from winnable.arrays import Label
from winnable.evaluation.cutoff import plausible_shares
from winnable.evaluation.multiplicity import SIGNIFICANCE
from winnable.report.money import contest_verdict, share_text, share_that_pays, share_verdict
from winnable.report.numbers import amount, p_value, percent
from winnable.report.scale import Answer, Scale, arm_name, nobody
from winnable.workflows.fit.evidence import Effect, Ranking
from winnable.workflows.fit.findings import Description, Findings

# Above this p-value a finding is worded as likely, and not as settled.
_CONVINCING = 0.01
_TOP_SHARE = 0.3
_MOST_NAMED = 3
_SAME_SHARE = 0.01


def lead(findings: Findings) -> tuple[str, str]:
    """The first thing to know, and what follows from it."""
    treatments = findings.data.arms.treatments
    proven = [label for label in treatments if any(one.beats_random for one in findings.rankings_of(label))]
    people = "patients" if findings.data.people == "patients" else findings.data.roles.people or "people"
    if findings.contest is not None and not findings.rankings:
        return contest_verdict(findings), "Each list is measured by what the experiment says it would have brought."
    if not findings.rankings:
        return (
            f"There is no evidence that {people} differ in how they respond: there are too few rows to test it.",
            "Do not choose whom to treat by this model's scores.",
        )
    if not proven:
        scores = "the model's scores" if findings.model is not None else "these scores"
        return (
            f"There is no evidence that {people} differ in how they respond"
            + ("." if findings.model is not None else ", in any way that these scores pick up."),
            f"Choosing by {scores} did no better than chance allows. Decide on the overall effect, and claim no "
            "subgroup. Differences may exist that these data are too few to show.",
        )
    is_convincing = min(ranking.p_value for ranking in findings.rankings) < _CONVINCING
    verb = "differ" if is_convincing else "seem to differ"
    headline = f"{people[0].upper()}{people[1:]} {verb} in how they respond to {_named(findings, proven)}."
    advice = (
        "Treating the best-scored first does better than choosing at random."
        if is_convincing
        else "The evidence is modest: confirm it in a new experiment before relying on it."
    )
    if findings.importance is not None and (flat := [one for one in proven if not findings.importance[one].any()]):
        advice = (
            f"But the saved model, unlike the copies that were tested, gives everyone the same score for "
            f"{_named(findings, flat)}, so it cannot target. Fit another kind of model."
        )
    if others := [label for label in treatments if label not in proven]:
        advice += f" For {_named(findings, others)} there is no evidence that {people} differ."
    return headline, advice


def answers(findings: Findings, effect: Effect) -> list[Answer]:
    scale, ranking = Scale.of(findings.data), findings.best_ranking(effect.treatment)
    return [
        _did_it_work(findings, effect, scale),
        _does_targeting_help(findings, effect, ranking, scale),
        _what_share(findings, effect, ranking, scale),
    ]


def still_holds(findings: Findings) -> Answer | None:
    if (stability := findings.stability) is None:
        return None
    question, since, earned = "Does it still hold?", f"From {stability.since} on,", ""
    if stability.profit is not None:
        earned = f" In that period the plan earns {Scale.of_money(findings.data).stated(stability.profit)} per head."
    if stability.has_changed:
        changes = {
            "the effect of {} has changed": stability.effects,
            "targeting for {} has got worse": stability.rankings,
        }
        shown = {words: [label for label, one in found.items() if one.is_shown] for words, found in changes.items()}
        what = ", and ".join(words.format(_named(findings, labels)) for words, labels in shown.items() if labels)
        return Answer(question, "No", f"{since} {what}. Figures for all periods together may mislead.{earned}", "no")
    proven = [one.treatment for one in findings.rankings if one.beats_random]
    if proven and all(stability.rankings[label].latest.p_above_zero < SIGNIFICANCE for label in proven):
        return Answer(question, "Yes", f"{since} targeting still beats random, and no change is seen.{earned}", "yes")
    return Answer(
        question, "No change is seen", f"{since} nothing clearly differs, but a change could be missed.{earned}"
    )


def relative_text(effect: Effect) -> tuple[str, str] | None:
    """The relative effect and its interval."""
    if effect.relative is None:
        return None
    value, lower, upper = (amount(100 * share, 2, signed=True) + "%" for share in effect.relative)
    return value, f"{lower} to {upper}"


def relative_subject(data: Description) -> str:
    if data.survival is not None and data.roles.measure == "survival":
        return f"the {'chance' if data.roles.good_event else 'risk'} of the event"
    return "the risk" if data.outcome.minimize and data.outcome.is_rate else "it"


def _did_it_work(findings: Findings, effect: Effect, scale: Scale) -> Answer:
    data, estimate = findings.data, effect.estimate
    question = f"Did the {'treatment' if data.is_trial or data.is_observational else 'campaign'} work?"
    subject = scale.subject[0].upper() + scale.subject[1:]
    if data.has_propensity or data.blank_outcomes:
        by_design = "the strata" if data.strata and not data.is_observational else "who was treated"
        corrected = by_design if data.has_propensity else "missing outcomes"
        whose = f" {data.whose}" * (data.has_propensity and data.roles.population != "all")
        detail = f"Corrected for {corrected}, {scale.subject} changed{whose} by {scale.stated(estimate)}"
    else:
        means = data.by_arm["mean"].iloc[[data.arms.labels.index(effect.treatment), 0]].map(scale.level).tolist()
        detail = f"{subject} was {means[0]} against {means[1]} in the control"
        detail += f"{'. Adjusted, the effect is' if data.is_adjusted else ':'} {scale.stated(estimate)}"
    detail += f", {p_value(effect.p_value)}."
    if (relative := relative_text(effect)) is not None:
        detail += f" In relative terms, {relative_subject(data)} changed by {relative[0]} ({relative[1]})."
    if (overall := effect.beside.get("any")) is not None:
        detail += f" Counting the competing events too, it is {scale.stated(overall)}."
        if effect.is_shown and overall.p_value < SIGNIFICANCE and overall.value * estimate.value < 0:
            return Answer(question, "Mixed: competing events outweigh it", detail)
    if not effect.is_shown:
        return Answer(question, "No clear effect", detail)
    hedge = effect.p_value >= _CONVINCING
    if (estimate.value < 0) != scale.minimize:
        return Answer(question, "No: it probably did harm" if hedge else "No: it did harm", detail, "no")
    if scale.minimize:
        detail += f" That is {scale.change(estimate.scaled(-1)).lstrip('+')} of harm avoided."
    verdict = "Probably" if hedge else "Yes"
    return Answer(question, f"{verdict}: {scale.change(estimate)}", detail, "yes")


def _does_targeting_help(findings: Findings, effect: Effect, ranking: Ranking | None, scale: Scale) -> Answer:
    question = "Does targeting beat random?"
    if ranking is None:
        if findings.model is None:
            return Answer(question, "Not tested", "No score was given for this treatment.")
        return Answer(question, "Too few rows to tell", "No rows could be held out to test the model.")
    several = len(findings.rankings_of(effect.treatment)) > 1
    if ranking.is_flat:
        return Answer(question, "No evidence", "All tested rows got the same score, so nobody is ranked above another.")
    if not ranking.beats_random:
        area = f"{'At best, the' if several else 'The'} area above random is {scale.stated(ranking.curve.auuc)}"
        return Answer(question, "No evidence", f"{area}, {p_value(ranking.p_value)}. Chance could give that.")
    top, everyone = ranking.curve.uplift_at(_TOP_SHARE), ranking.curve.uplift_at(1)
    detail = (
        f"Among the best-scored {percent(_TOP_SHARE)}{f' by {ranking.score}' * several}, the {scale.uplift} was "
        f"{scale.stated(top)}, against {scale.number(everyone)} for a random choice. "
        f"Over the whole ranking, {p_value(ranking.p_value)}."
    )
    return Answer(question, "Yes" if ranking.p_value < _CONVINCING else "Probably", detail, "yes")


def _what_share(findings: Findings, effect: Effect, ranking: Ranking | None, scale: Scale) -> Answer:
    question, share = "What share is worth treating?", findings.share_to_treat(effect)
    is_ranked = ranking is not None and ranking.beats_random
    if findings.money is not None:
        return share_that_pays(question, findings.money.alone[effect.treatment], findings.data, is_ranked)
    if findings.data.roles.prices is not None:
        return Answer(question, "Not tested", "No score was given, so only the lists that were named are measured.")
    if share is None:
        return Answer(question, "Cannot tell", "Neither an overall effect nor a group that benefits has been shown.")
    verdict = share_verdict(share, is_ranked) if share else "Nobody"
    if ranking is None or not is_ranked:
        if (effect.estimate.value < 0) == scale.minimize:
            detail = "It helps on average, and nobody has been shown to benefit less. This leaves out its cost."
            return Answer(question, verdict, detail, "yes")
        detail = "It does harm on average, and no group has been shown to benefit."
        return Answer(
            question, f"Perhaps {share_text(share)}" if share else verdict, detail, "unsure" if share else "no"
        )
    plausible = plausible_shares(ranking.curve)
    if not share:
        return nobody(
            question, "Responses differ, but not even the best-scored are expected to benefit.", plausible.max()
        )
    detail = "That many are expected to benefit. The more treating costs, the fewer are worth it."
    if (lowest := min(plausible.min(), share)) + _SAME_SHARE < (highest := max(plausible.max(), share)):
        detail += f" Any share from {percent(lowest)} to {percent(highest)} may be as good."
    if not ranking.curve.gain_at(share).lower > 0:
        return Answer(question, f"Perhaps {verdict.lower()}", f"{detail} No {scale.gain} from it has been shown.")
    return Answer(question, verdict, detail, "yes")


def _named(findings: Findings, labels: list[Label]) -> str:
    if len(labels) > _MOST_NAMED:
        return f"{len(labels)} of the treatments"
    names = [f"“{arm_name(findings.data, label)}”" for label in labels]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
