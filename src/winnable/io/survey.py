"""What a whole column holds, gathered a batch at a time in bounded memory."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnable.arrays import Booleans, Integers
from winnable.io.cells import as_text, is_text, whole
from winnable.io.forms import Form, native_forms, text_forms
from winnable.io.numbers import plain_numbers
from winnable.io.sketch import DistinctSketch
from winnable.limits import MAX_CATEGORIES

_KEPT_VALUES = 16


@dataclass
class Seen:
    """The rows of one form. `distinct` is exact while it is small, and may count repeats once values go uncounted."""

    rows: int = 0
    distinct: int = 0
    example: str = ""
    _few: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return self.rows > 0

    def add(self, values: pa.Array, rows: Integers, chosen: Booleans) -> None:
        if not chosen.any():
            return
        self.rows += int(rows[chosen].sum())
        self.distinct += int(chosen.sum())
        if len(self._few) < _KEPT_VALUES:
            first = as_text(values.filter(chosen).unique()[:_KEPT_VALUES]).fill_null("").to_pylist()
            self.example = self.example or first[0]
            self._few.update(first)
            self.distinct = len(self._few) if len(self._few) < _KEPT_VALUES else self.distinct


class Survey:
    """Counts each distinct value, in `tally`, until there are too many, and from then on only their forms."""

    def __init__(self) -> None:
        self.currencies: dict[str, str] = {}
        self.tally: pa.Table | None = None
        self._forms = {form: Seen() for form in Form}
        self._sketch: DistinctSketch | None = None

    def __getitem__(self, form: Form) -> Seen:
        return self._forms[form]

    def shows(self, *forms: Form) -> bool:
        return any(self[form] for form in forms)

    @property
    def n_distinct(self) -> int:
        if self._sketch is not None:
            return self._sketch.count
        return sum(self[form].distinct for form in (Form.MARKER, Form.NUMBER, Form.DATE, Form.TRUTH, Form.WORD))

    def add(self, column: pa.Array) -> None:
        if self._sketch is not None:
            self._add_uncounted(column, self._sketch)
            return
        counted = pc.value_counts(column)
        tally = pa.table({"value": counted.field("values"), "rows": counted.field("counts")})
        if self.tally is not None:
            # Arrow's group_by takes minutes on floats that are whole numbers, whose hashes collide there.
            both = pa.concat_tables([self.tally, tally])
            values = whole(both["value"]).dictionary_encode(null_encoding="encode")
            rows = np.bincount(values.indices.to_numpy(), both["rows"].to_numpy()).astype(np.int64)
            tally = pa.table({"value": values.dictionary, "rows": rows})
        self.tally = tally
        if len(tally) > MAX_CATEGORIES + 1:
            self.finish()
            self.tally, self._sketch = None, DistinctSketch()
            self._sketch.add(whole(tally["value"]))

    def finish(self) -> "Survey":
        if self.tally is not None:
            self._classify(whole(self.tally["value"]), self.tally["rows"].to_numpy())
        return self

    def _add_uncounted(self, column: pa.Array, sketch: DistinctSketch) -> None:
        numbers = plain_numbers(column) if is_text(column.type) else None
        sketch.add(column, numbers)
        # More plain numbers can show nothing new about a column that is known to hold them.
        known = numbers is not None and all(self[form] for form in (Form.ONLY_POINT, Form.FRACTION, Form.NOT_PERCENT))
        self._classify(numbers if known else column, np.ones(len(column), np.int64))

    def _classify(self, values: pa.Array, rows: Integers) -> None:
        if not is_text(values.type):
            for form, chosen in native_forms(values).items():
                self[form].add(values, rows, chosen)
            return
        for text, positions, forms in text_forms(values, self.currencies):
            counts = rows[positions]
            for form, chosen in forms.items():
                self[form].add(text, counts, chosen)
