"""One spelling for each label: the commonest in the column, or the one that a model knows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

import pandas as pd
import pyarrow as pa

from winnable.data.columns import spelling_key
from winnable.data.schema import Feature
from winnable.io.cells import TRUTHS, is_marker, trimmed

# From a value as typed to its label, or to None for a blank.
Spellings = dict[str, str | None]

_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))(?:[.,]0{1,2})?")
_NARROWED = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}  # full-width letters and digits
_FULL_STOP = re.compile(r"(?<=[^\W\d]{2})\.$")
_BITS = {**TRUTHS, "1": True, "0": False}


def commonest_spellings(values: pa.Array, rows: list[int]) -> Spellings:
    """Spellings that differ only in case, spaces or a full stop become the commonest, or else the first."""
    typed, tidy = values.to_pylist(), _tidied(values)
    if all(_WHOLE.fullmatch(text) for text in tidy if text):
        # Programs write 1.0 for 1 when a column has blanks.
        tidy = [_WHOLE.sub(r"\1", text) for text in tidy]
    counts: Counter[str] = Counter()
    for text, count in zip(tidy, rows, strict=True):
        counts[text] += count
    key = _key_for(counts)
    survivors: dict[object, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text.isupper(), text)):
        survivors.setdefault(key(text), text)
    return {value: survivors[key(text)] or None for value, text in zip(typed, tidy, strict=True) if value is not None}


def model_spellings(values: pa.Array, feature: Feature) -> Spellings:
    """Each value as the model's category, where it is one in another spelling."""
    key = _key_for(feature.categories)
    exact = set(feature.categories)
    known = {key(_whole(category)): category for category in reversed(feature.categories)}
    spellings: Spellings = {}
    for value, text, marker in zip(values.to_pylist(), _tidied(values), is_marker(trimmed(values)), strict=True):
        if value in exact or text in exact:
            spellings[value] = value if value in exact else text
        elif value is not None:
            # A frame reader may have made NA a blank before the model saw it.
            unknown = None if not text or (marker and feature.has_blanks) else text
            spellings[value] = known.get(key(_whole(text)), unknown)
    return spellings


def merged_spellings(spellings: Spellings) -> list[tuple[str, str]]:
    """The values that became another label by more than losing spaces, each with that label."""
    return sorted(
        {
            (value.strip(), label)
            for value, label in spellings.items()
            if label and unicodedata.normalize("NFC", value).split() != label.split()
        }
    )


def category_reader(spellings: Spellings) -> Callable[[pa.Array], pd.Categorical]:
    """A function from text to a categorical, whose categories are the same for every batch."""
    labels = sorted({label for label in spellings.values() if label is not None})
    position = {label: index for index, label in enumerate(labels)}
    dtype = pd.CategoricalDtype(pd.Index(labels, dtype=object))
    code_of = {value: position.get(label or "", -1) for value, label in spellings.items()}

    def read(text: pa.Array) -> pd.Categorical:
        encoded = text.dictionary_encode()
        codes = pa.array([code_of[value] for value in encoded.dictionary.to_pylist()], pa.int32())
        return pd.Categorical.from_codes(codes.take(encoded.indices).fill_null(-1).to_numpy(), dtype=dtype)

    return read


def _tidied(values: pa.Array) -> list[str]:
    return [" ".join(unicodedata.normalize("NFC", text).split()) for text in trimmed(values).to_pylist()]


def _whole(text: str) -> str:
    return found[1] if (found := _WHOLE.fullmatch(text)) else text


def _key_for(labels: Iterable[str]) -> Callable[[str], object]:
    """Among labels that all mean yes or no, Y, Yes, TRUE and 1 are alike."""
    if all(spelling_key(label) in _BITS for label in labels if label):
        return lambda text: _BITS.get(spelling_key(text), spelling_key(text))
    return lambda text: _FULL_STOP.sub("", spelling_key(unicodedata.normalize("NFC", text).translate(_NARROWED)))
