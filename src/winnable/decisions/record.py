"""What `fit` learned about a model on held-out rows, kept in the model's file for `score`, `target` and `export`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from winnable.data.drift import FeatureProfile
from winnable.decisions.constraints import Limits
from winnable.decisions.guardrails import Guardrail, GuardrailTerms
from winnable.decisions.rule import Rule
from winnable.decisions.shrinkage import Shrinkage
from winnable.errors import InputError, quoted, warn
from winnable.storable import require, storable
from winnable.uplift.base import UpliftEstimator

_ATTRIBUTE = "track_record_"


@storable("TrackRecord")
@dataclass(frozen=True)
class TrackRecord:
    """By treatment: whether its scores beat random targeting, and its overall effect, if one was shown.

    `settings` are those of the fit that define its outcome, with which the next campaign is measured alike.
    A model from release 0.1 has only the first two fields.
    """

    beats_random: tuple[bool, ...]
    effects: tuple[float | None, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    shrinkage: Shrinkage | None = None
    profiles: tuple[FeatureProfile, ...] = ()
    guardrails: tuple[Guardrail, ...] = ()

    def __post_init__(self) -> None:
        is_sound = all(effect is None or math.isfinite(effect) for effect in self.effects)
        is_sound &= all(isinstance(profile, FeatureProfile) for profile in self.profiles)
        is_sound &= self.shrinkage is None or len(self.shrinkage.slopes) == len(self.effects)
        is_sound &= all(isinstance(one, Guardrail) for one in self.guardrails)
        require(is_sound and len(self.effects) == len(self.beats_random), "its track record is malformed")

    def keep_in(self, model: UpliftEstimator) -> None:
        setattr(model, _ATTRIBUTE, self)


def record_of(model: UpliftEstimator) -> TrackRecord | None:
    """None for a model that was fitted without a test."""
    record = getattr(model, _ATTRIBUTE, None)
    return record if isinstance(record, TrackRecord) and len(record.effects) == len(model.arms_.treatments) else None


def offering(model: Any, doses: Sequence[Any] | None) -> Any:
    """The model whose treatments are the doses to choose from, with its record carried over to them.

    Unless they are named, they are the experiment's own levels or, for a continuous amount, round numbers in its range.
    """
    known = model.arms_.doses if hasattr(model, "at_doses") else None
    if known is None and doses:
        raise InputError("[[doses=|--doses]] needs the default model, fitted with [[dose=True|--dose]].")
    if known is None or not (doses or known.is_continuous):
        return model
    wanted = known.checked(doses) if doses else known.round_doses()
    offered = model.at_doses(wanted[wanted != known.control])
    if (record := record_of(model)) is not None:
        levels, wanted = (np.array(own.arms_.treatments, dtype=np.float64) for own in (model, offered))
        weights, nearest = known.interpolation(wanted, levels), np.abs(wanted[:, None] - levels).argmin(axis=1)

        def carried(line: Shrinkage) -> Shrinkage:
            parts = (weights @ line.effects, np.take(line.slopes, nearest), weights @ line.centres)
            return Shrinkage(*(tuple(part.tolist()) for part in parts))

        replace(
            record,
            beats_random=tuple(record.beats_random[index] for index in nearest),
            effects=tuple(record.effects[index] for index in nearest),
            shrinkage=record.shrinkage and carried(record.shrinkage),
            guardrails=tuple(
                replace(one, model=offering(one.model, wanted.tolist()), shrinkage=carried(one.shrinkage))
                for one in record.guardrails
            ),
        ).keep_in(offered)
    return offered


def profiles_of(model: UpliftEstimator) -> tuple[FeatureProfile, ...]:
    return () if (record := record_of(model)) is None else record.profiles


def rule_of(
    model: UpliftEstimator, limits: Limits, trust_scores: bool = False, terms: GuardrailTerms | None = None
) -> Rule:
    """The rule whose profit the model's report gave, with a note wherever it rests on weak evidence."""
    treatments = model.arms_.treatments
    shrinkage = Shrinkage.none(len(treatments)) if trust_scores else _shrinkage_of(model)
    known = () if (record := record_of(model)) is None else record.guardrails
    guardrails = (terms or GuardrailTerms()).apply(known)
    if unused := [one.name for one in known if one.name not in [own.name for own in guardrails]]:
        warn(f"This plan takes no account of {quoted(unused)}. Give --guardrail-cost or --guardrail-cap.")
    return Rule(treatments, model.outcome_, shrinkage, limits.for_treatments(treatments), guardrails)


def _shrinkage_of(model: UpliftEstimator) -> Shrinkage:
    treatments = model.arms_.treatments
    if (record := record_of(model)) is None:
        warn("This model was saved without a held-out test, so its scores are taken on trust. winnable fit tests one.")
        return Shrinkage.none(len(treatments))
    # An older record holds only the tests' verdicts, so each counts in full or not at all.
    shrinkage = record.shrinkage or Shrinkage(
        tuple(
            0.0 if ranks else effect or 0.0 for ranks, effect in zip(record.beats_random, record.effects, strict=True)
        ),
        tuple(map(float, record.beats_random)),
        (0.0,) * len(treatments),
    )
    positions = [position for position, ranks in enumerate(record.beats_random) if not ranks]
    if model.arms_.doses is not None:
        # Doses share one model, so the highest speaks for all, and only if none of them showed that it ranks.
        positions = positions[-1:] if len(positions) == len(treatments) else []
    for position, label in enumerate(treatments):
        if position in positions:
            nor = "of an effect, or " * (record.effects[position] is None)
            warn(
                f"For {label!r} the experiment gave no evidence {nor}that its scores beat random targeting. "
                "So the plan expects an effect of "
                f"{shrinkage.effects[position]:+.3g}, and believes {shrinkage.slopes[position]:.0%} of the differences "
                "between scores. [[trust_scores=True|--trust-scores]] uses the scores as they are."
            )
    return shrinkage
