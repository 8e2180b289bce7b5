"""One spelling for each label: the commonest in the column, or the one that a model knows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

import pandas as pd
import pyarrow as pa

from winnable.data.schema import Feature
from winnable.data.values import BITS, MISSING_CODE, label_text, spelling_key, tidy
from winnable.io.cells import as_text

# From a value as typed to its label, or to None for a blank.
Spellings = dict[str, str | None]

_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))(?:[.,]0{1,2})?")


def commonest_spellings(values: pa.Array, rows: list[int]) -> Spellings:
    """Spellings that differ only in case, spaces or a full stop become the commonest, or else the first."""
    typed, texts = values.to_pylist(), _tidied(values)
    if all(_WHOLE.fullmatch(text) for text in texts if text):
        # Programs write 1.0 for 1 when a column has blanks.
        texts = [_WHOLE.sub(r"\1", text) for text in texts]
    counts: Counter[str] = Counter()
    for text, count in zip(texts, rows, strict=True):
        counts[text] += count
    key = _key_for(counts)
    survivors: dict[object, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text.isupper(), text)):
        survivors.setdefault(key(text), text)
    return {value: survivors[key(text)] or None for value, text in zip(typed, texts, strict=True) if value is not None}


def model_spellings(values: pa.Array, feature: Feature) -> Spellings:
    """Each value's text, and the model's category where the value is one."""
    spellings: Spellings = {}
    for text, value in zip(as_text(values).to_pylist(), values.to_pylist(), strict=True):
        if text is not None:
            code = feature.lookup.find(value)
            unknown = None if code == MISSING_CODE else tidy(label_text(value))
            spellings[text] = feature.categories[code] if code >= 0 else unknown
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
    """Without stray spaces. The line breaks of an address are kept."""
    cells = (unicodedata.normalize("NFC", text or "").split("\n") for text in values.to_pylist())
    return ["\n".join(filter(None, map(tidy, lines))) for lines in cells]


def _key_for(labels: Iterable[str]) -> Callable[[str], object]:
    """Among labels that all mean yes or no, Y, Yes, TRUE and 1 are alike."""
    if all(spelling_key(label) in BITS for label in labels if label):
        return lambda text: BITS.get(spelling_key(text))
    return spelling_key
