"""The rows of a table that form the experiment, such as those of a target list that were randomized."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from winnable.data.columns import find_label, to_labels
from winnable.data.frames import as_frame
from winnable.data.values import label_text, spelling_key
from winnable.decisions.rule import ACTION, NET_GAIN, PLANNED, RANDOMIZED
from winnable.errors import InputError, counted, quoted, warn
from winnable.io import TableSource
from winnable.workflows.fit.roles import Roles


def select_rows(frame: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    kept = np.ones(len(frame), dtype=bool)
    for name, wanted in roles.where.items():
        codes, labels = to_labels(frame[name])
        if (label := find_label(wanted, labels)) is None:
            raise InputError(f"No row has {wanted!r} in {name!r}. Give [[where=|--where]] one of {quoted(labels)}.")
        kept &= codes == labels.index(label)
    if not kept.any():
        raise InputError("No row meets every condition of [[where=|--where]]. Leave one out.")
    if not kept.all():
        conditions = " and ".join(f"{name!r} is {label_text(wanted)!r}" for name, wanted in roles.where.items())
        warn(f"Used only the {counted(int(kept.sum()))} where {conditions}. The results hold for such rows alone.")
        frame = frame[kept].reset_index(drop=True)
    return frame


def for_target_list(table: Any, roles: Roles) -> Roles:
    """In a list from `winnable target`, only rows with the same planned treatment were randomized against each other.

    Rows chosen for one treatment had no chance of another, so no propensity makes the plans comparable.
    """
    source = table if isinstance(table, TableSource) else as_frame(table)
    if spelling_key(roles.treatment) != ACTION or PLANNED not in source.columns:
        return roles
    if not roles.features:
        marks = [name for name in (NET_GAIN, RANDOMIZED, PLANNED) if name in source.columns]
        roles = replace(roles, ignore=[*roles.ignore, *marks])
    if PLANNED in map(spelling_key, roles.where):
        return roles
    labels = to_labels((source.read([], labels=[PLANNED]) if isinstance(source, TableSource) else source)[PLANNED])[1]
    control = find_label(0 if roles.control is None else roles.control, labels)
    plans = [label for label in labels if label != control]
    if len(plans) > 1:
        raise InputError(
            f"This is a target list, whose rows were chosen for {quoted(plans)} by a model, and not at random. Name "
            f"the control, and measure one treatment at a time against its own held-out rows, with "
            f"[[where={{{PLANNED!r}: label}}|--where {PLANNED}=LABEL]]."
        )
    return replace(roles, where={**roles.where, PLANNED: plans[0]}) if plans else roles
