"""What `fit` found on held-out rows, kept in the saved model so that `target` relies on no more than was shown."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from winnable.storable import require, storable
from winnable.uplift.base import UpliftEstimator
from winnable.workflows.results import plain_values

if TYPE_CHECKING:
    from winnable.workflows.fit.findings import Findings

_ATTRIBUTE = "track_record_"
_OUTCOME_SETTINGS = ("time", "event", "event_label", "competing", "horizon", "measure", "good_event", "vouch")


@storable("TrackRecord")
@dataclass(frozen=True)
class TrackRecord:
    """By treatment: whether its scores beat random targeting, and its overall effect, if one was shown.

    `settings` are those of the fit that define its outcome, with which the next campaign is measured alike.
    """

    beats_random: tuple[bool, ...]
    effects: tuple[float | None, ...]
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        is_sound = all(effect is None or math.isfinite(effect) for effect in self.effects)
        require(is_sound and len(self.effects) == len(self.beats_random), "its track record is malformed")


def keep_record(findings: "Findings") -> "Findings":
    """Write the record into the findings' model."""
    beats_random = tuple(ranking.beats_random for ranking in findings.rankings) or (False,) * len(findings.effects)
    shown = tuple(effect.estimate.value if effect.is_shown else None for effect in findings.effects)
    settings = {name: value for name, value in vars(findings.data.roles).items() if name in _OUTCOME_SETTINGS}
    setattr(findings.model, _ATTRIBUTE, TrackRecord(beats_random, shown, plain_values(settings)))
    return findings


def record_of(model: UpliftEstimator) -> TrackRecord | None:
    """None for a model that was fitted without a test."""
    record = getattr(model, _ATTRIBUTE, None)
    return record if isinstance(record, TrackRecord) and len(record.effects) == len(model.arms_.treatments) else None
