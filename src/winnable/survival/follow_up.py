"""Times and events, checked at the boundary."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from winnable.arrays import Booleans, Floats, Integers, Label
from winnable.data.columns import (
    find_label,
    kind_of,
    refuse_blanks,
    refuse_mixed_spellings,
    sorted_labels,
    spelling_key,
    to_complete_numbers,
    to_labels,
)
from winnable.data.frames import as_series, check_aligned
from winnable.data.sampling import encode_weights
from winnable.errors import InputError, counted, quoted
from winnable.limits import MAX_ARMS
from winnable.parameters import check_choice, check_number
from winnable.survival.kaplan_meier import MEASURES, KaplanMeier

# (censored, event) pairs that need no explaining. 1/2 is not one: both orders are in use.
_PLAIN_PAIRS = (("0", "1"), ("false", "true"), ("no", "yes"))


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row's time, whether it ended in the event, its arm (a position in `labels`) and its weight."""

    time: Floats
    event: Booleans
    arm: Integers
    labels: tuple[Label, ...]
    weight: Floats

    @classmethod
    def check(cls, time: Any, event: Any, treatment: Any, sample_weight: Any, event_label: Any) -> "FollowUp":
        check_aligned(time=time, event=event, treatment=treatment, sample_weight=sample_weight)
        times = _read_times(as_series(time, "time"))
        arm, labels = _read_arms(as_series(treatment, "treatment"))
        if sample_weight is None:
            weight: Floats = np.ones(len(times))
        else:
            weight = encode_weights(as_series(sample_weight, "sample_weight"))
        if not (totals := np.bincount(arm, weight)).all():
            raise InputError(f"Every row of arm {labels[int(totals.argmin())]!r} has weight 0. Leave that arm out.")
        return cls(times, _read_events(as_series(event, "event"), event_label), arm, labels, weight)

    def groups(self, *codes: Integers) -> list[Integers]:
        """The rows of weight above 0 in each arm, or in each combination of an arm and the other `codes`."""
        rows = np.flatnonzero(self.weight)
        keys = [key[rows] for key in (self.arm, *codes)]
        return [rows[members] for members in pd.Series(rows).groupby(keys, sort=True).indices.values()]

    def kaplan_meier(self, rows: Integers) -> KaplanMeier:
        return KaplanMeier(self.time[rows], self.event[rows], self.weight[rows])

    def check_horizon(self, horizon: Any, measure: str, *strata: Integers) -> float:
        """The horizon as a number. Some row of every arm, in every stratum, must have been followed that long."""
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
        return float(horizon)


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
    refuse_blanks(int(np.sum(codes < 0)), column, "arm")
    refuse_mixed_spellings(labels, column, "arm")
    if len(labels) > MAX_ARMS:
        raise InputError(
            f"The treatment ({column.name!r}) has {len(labels):,} different values, over the limit of {MAX_ARMS} "
            "arms. Pass the column that holds each row's arm."
        )
    ordered = sorted_labels(labels)
    return np.array([ordered.index(label) for label in labels], dtype=np.uint8)[codes], tuple(ordered)


def _read_events(column: pd.Series, event_label: Any) -> Booleans:
    codes, labels = to_labels(column)
    refuse_blanks(int(np.sum(codes < 0)), column, "event")
    keys = [spelling_key(label) for label in labels]
    found = f"The event ({column.name!r}) has the values {quoted(sorted_labels(labels))}."
    remedy = "Name the one that means the event with [[event_label=|--event-label]]; any other counts as censored."
    if event_label is None:
        wanted = next((pair[1] for pair in _PLAIN_PAIRS if set(keys) <= set(pair)), None)
        if wanted is None:
            raise InputError(f"{found} It should be 1 for the event and 0 for a censored row. {remedy}")
    elif (label := find_label(event_label, labels)) is None:
        raise InputError(f"{found} It is never {event_label!r}. {remedy}")
    else:
        wanted = spelling_key(label)
    return np.array([key == wanted for key in keys])[codes]
