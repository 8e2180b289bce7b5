"""A set of a feature's bins, in words."""

import re
from collections.abc import Mapping

import numpy as np

from winnable.arrays import Booleans, Floats
from winnable.data.schema import Feature, Schema
from winnable.engine.binning import FIRST_CATEGORY_BIN, MISSING_BIN, OTHER_BIN, Binner

EVERYONE = "everyone"
_SECONDS_A_DAY = 86_400
_SHORT_LIST = 4
_KINDS_OF_PERSON = {"member", "subscriber", "customer", "newbie", "user", "owner", "homeowner", "student", "smoker"}


def describe_path(schema: Schema, binner: Binner, bins_by_feature: Mapping[int, Booleans]) -> str:
    """All the conditions on the way to a node, one a feature."""
    conditions = [describe_bins(schema, binner, feature, bins) for feature, bins in bins_by_feature.items()]
    if len(conditions) > 1:
        conditions = [f"({text})" if " or " in text else text for text in conditions]
    return " and ".join(conditions) or EVERYONE


def narrowed(bins_by_feature: Mapping[int, Booleans], feature: int, bins: Booleans) -> dict[int, Booleans]:
    return {**bins_by_feature, feature: bins & bins_by_feature.get(feature, bins)}


def describe_bins(schema: Schema, binner: Binner, index: int, bins: Booleans) -> str:
    """Missing values and new categories are mentioned only if fitting saw some."""
    feature, bins = schema.features[index], bins[: binner.n_bins[index]]
    if feature.kind == "category":
        return _describe_categories(feature, bins)
    filled = np.flatnonzero(bins[1:])
    if not len(filled):
        return f"{feature.name} is blank"
    edges = binner.edges_of(index)
    low = _edge_text(feature, edges, filled[0] - 1) if filled[0] > 0 else None
    high = _edge_text(feature, edges, filled[-1]) if filled[-1] < len(edges) else None
    if low is None and high is None:
        return f"{feature.name} is not blank"
    if feature.kind == "number" and feature.largest == 1 and edges.tolist() == [0.5]:
        text = _describe_flag(feature.name, is_set=high is None)
        return f"{text} or blank" if bins[MISSING_BIN] and feature.has_missing else text
    text = f"{feature.name} > {low}" if high is None else f"{feature.name} <= {high}"
    text = f"{low} < {text}" if low and high else text
    return f"{text} or blank" if bins[MISSING_BIN] and feature.has_missing else text


def _describe_flag(name: str, is_set: bool) -> str:
    """A column of 0s and 1s, as a sentence where its name makes one."""
    verb, _, rest = re.sub("(?<=[a-z])(?=[A-Z])|[_.]", " ", name).lower().partition(" ")
    if (noun := rest if verb == "is" else f"{verb} {rest}".strip()).rpartition(" ")[2] in _KINDS_OF_PERSON:
        return f"is {'not ' * (not is_set)}{'an' if noun[0] in 'aeio' else 'a'} {noun}"
    if verb in ("is", "has") and rest:
        return f"{verb} {'' if is_set else 'not ' if verb == 'is' else 'no '}{rest}"
    return f"{name} is {'yes' if is_set else 'no'}"


def _describe_categories(feature: Feature, bins: Booleans) -> str:
    names = {bin_: repr(label) for bin_, label in enumerate(feature.categories, FIRST_CATEGORY_BIN) if bin_ < len(bins)}
    has_rare = len(names) < len(feature.categories)
    ordered = sorted(names.items(), key=lambda item: item[1]) + [(MISSING_BIN, "blank")] * feature.has_missing
    inside, outside = ([name for bin_, name in ordered if bins[bin_] == side] for side in (True, False))
    takes_rare = bins[OTHER_BIN] and has_rare
    if takes_rare or (bins[OTHER_BIN] and len(inside) > max(len(outside), _SHORT_LIST)):
        return f"{feature.name} is not {_listed(outside)}"
    return f"{feature.name} is {_listed(inside)}"


def _listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else "".join(names)


def _edge_text(feature: Feature, edges: Floats, position: int) -> str:
    """With enough digits to tell the edge from its neighbours."""
    edge = float(edges[position])
    gap = np.diff(edges[max(position - 1, 0) : position + 2]).min(initial=np.inf)
    if feature.kind == "date":
        moment = np.datetime64(round(edge * _SECONDS_A_DAY), "s")
        # Between whole days an edge falls at noon or midnight, and the day alone says the same.
        return str(moment.astype("datetime64[D]") if edge % 0.5 == 0 else moment).replace("T", " ")
    for digits in range(max(6, len(f"{abs(edge):.0f}") + 1), 17):
        if abs(float(text := f"{edge:.{digits}g}") - edge) <= gap / 100:
            return text
    return repr(edge)
