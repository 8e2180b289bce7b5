"""Times and events, checked at the boundary."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Array, Booleans, Floats, Integers, Label
from winnable.data.columns import (
    find_label,
    kind_of,
    refuse_missing,
    refuse_mixed_spellings,
    sorted_labels,
    to_complete_numbers,
    to_labels,
)
from winnable.data.frames import as_series, check_aligned
from winnable.data.sampling import encode_weights
from winnable.data.values import spelling_key
from winnable.errors import InputError, counted, quoted
from winnable.limits import MAX_ARMS
from winnable.parameters import check_choice, check_number

MEASURES = ("survival", "rmst")
CENSORED, EVENT, COMPETING = 0, 1, 2
# (censored, event) pairs that need no explaining. 1/2 is not one: both orders are in use.
_PLAIN_PAIRS = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"))


@dataclass(frozen=True, eq=False)
class CensoredOutcome:
    """Being free of the event at the horizon ("survival"), or the time spent free of it until then ("rmst")."""

    time: Floats
    status: Integers  # CENSORED, EVENT or COMPETING
    horizon: float
    measure: str

    def take(self, rows: Array | slice) -> "CensoredOutcome":
        return replace(self, time=self.time[rows], status=self.status[rows])

    @property
    def span(self) -> float:
        """The outcome of a row that never has the event, and so the range within which any mean lies."""
        return 1.0 if self.measure == "survival" else self.horizon

    @property
    def is_lost(self) -> Booleans:
        """The rows whose outcome is unknown."""
        return np.asarray((self.status == CENSORED) & (self.time < self.horizon))

    def loss(self) -> Floats:
        """What each row's own event, if it was seen, took from its outcome."""
        struck = (self.status == EVENT) & (self.time <= self.horizon)
        return np.asarray(struck * (1.0 if self.measure == "survival" else self.horizon - self.time))

    def of_competing_events(self) -> "CensoredOutcome":
        return replace(self, status=np.array([CENSORED, COMPETING, EVENT], dtype=np.uint8)[self.status])

    def of_any_event(self) -> "CensoredOutcome":
        return replace(self, status=np.minimum(self.status, EVENT))


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row's time, how it ended, its arm (a position in `labels`) and its weight."""

    time: Floats
    status: Integers
    arm: Integers
    labels: tuple[Label, ...]
    weight: Floats

    @classmethod
    def check(
        cls, time: Any, event: Any, treatment: Any, sample_weight: Any, event_label: Any, competing: Any
    ) -> "FollowUp":
        check_aligned(time=time, event=event, treatment=treatment, sample_weight=sample_weight)
        times = _read_times(as_series(time, "time"))
        arm, labels = _read_arms(as_series(treatment, "treatment"))
        if sample_weight is None:
            weight: Floats = np.ones(len(times))
        else:
            weight = encode_weights(as_series(sample_weight, "sample_weight"))
        if not (totals := np.bincount(arm, weight)).all():
            raise InputError(f"Every row of arm {labels[int(totals.argmin())]!r} has weight 0. Leave that arm out.")
        return cls(times, _read_status(as_series(event, "event"), event_label, competing), arm, labels, weight)

    def groups(self, *codes: Integers) -> list[Integers]:
        """The rows of weight above 0 in each arm, or in each combination of an arm and the other `codes`."""
        rows = np.flatnonzero(self.weight)
        keys = [key[rows] for key in (self.arm, *codes)]
        return [rows[members] for members in pd.Series(rows).groupby(keys, sort=True).indices.values()]

    def at(self, horizon: Any, measure: str, *strata: Integers) -> CensoredOutcome:
        """Some row of every arm, in every stratum, must have been followed to the horizon."""
        check_choice("[[measure|--measure]]", measure, MEASURES)
        if isinstance(horizon, timedelta | np.timedelta64):
            horizon = pd.Timedelta(horizon) / pd.Timedelta(days=1)
        horizon = check_number("[[horizon|--horizon]]", horizon, 0, closed="neither")
        longest, arm = min((self.time[rows].max(), self.arm[rows[0]]) for rows in self.groups(*strata))
        if horizon > longest:
            raise InputError(
                f"The horizon, {horizon:.10g}, is past all follow-up in {'a stratum of ' if strata else ''}arm "
                f"{self.labels[arm]!r}, whose longest time is {longest:.10g}. Nothing is known of survival after "
                f"that. Use a [[horizon|--horizon]] of at most {longest:.10g}, in the units of the times."
            )
        return CensoredOutcome(self.time, self.status, float(horizon), measure)


def _read_times(column: pd.Series) -> Floats:
    if not len(column):
        raise InputError("There are no rows. Pass each patient's time and event.")
    if kind_of(column) == "date":
        raise InputError(f"The time ({column.name!r}) holds dates. Subtract each row's start date, to give durations.")
    times = to_complete_numbers(column, "time")
    if (negative := times < 0).any():
        raise InputError(
            f"The time ({column.name!r}) is negative in {counted(int(negative.sum()))}, such as "
            f"{times[negative][0]:g}. Give the time from the start of treatment to the event or the last contact."
        )
    return times


def _read_arms(column: pd.Series) -> tuple[Integers, tuple[Label, ...]]:
    codes, labels = to_labels(column)
    refuse_missing(int(np.sum(codes < 0)), column, "arm")
    refuse_mixed_spellings(labels, column, "arm")
    if len(labels) > MAX_ARMS:
        raise InputError(
            f"The treatment ({column.name!r}) has {len(labels):,} different values, over the limit of {MAX_ARMS} "
            "arms. Pass the column that holds each row's arm."
        )
    ordered = sorted_labels(labels)
    return np.array([ordered.index(label) for label in labels], dtype=np.uint8)[codes], tuple(ordered)


def _read_status(column: pd.Series, event_label: Any, competing: Any) -> Integers:
    codes, labels = to_labels(column)
    refuse_missing(int(np.sum(codes < 0)), column, "event")
    keys = [spelling_key(label) for label in labels]
    found = f"The event ({column.name!r}) has the values {quoted(sorted_labels(labels))}."

    def key_of(wanted: Any, option: str) -> str:
        if (label := find_label(wanted, labels)) is None:
            raise InputError(f"{found} It is never {wanted!r}. Give {option} one of its values.")
        return spelling_key(label)

    named = [] if competing is None else [competing] if np.ndim(competing) == 0 else competing
    rivals = {key_of(label, "[[competing=|--competing]]") for label in named}
    if event_label is not None:
        wanted = key_of(event_label, "[[event_label=|--event-label]]")
    elif not (wanted := next((pair[1] for pair in _PLAIN_PAIRS if set(keys) - rivals <= set(pair)), "")):
        raise InputError(
            f"{found} It should be 1 for the event and 0 for a censored row. Name the one that means the event with "
            "[[event_label=|--event-label]], and any that rule it out with [[competing=|--competing]]."
        )
    if wanted in rivals:
        raise InputError(f"{found} The event cannot compete with itself. Give [[competing=|--competing]] the others.")
    if len(set(keys) - rivals - {wanted}) > 1 and not rivals:
        raise InputError(
            f"{found} They do not say which means that follow-up just ended, and which are other events. Name those "
            "that rule the event out, such as death from another cause, with [[competing=|--competing]]. If all the "
            "others mean a censored row, recode the column as 1 for the event and 0 for the rest."
        )
    status = [EVENT if key == wanted else COMPETING if key in rivals else CENSORED for key in keys]
    return np.array(status, dtype=np.uint8)[codes]
