"""Customers as checked arrays: their columns of money, a count of what could not be used, and their partitions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from operator import add

import numpy as np
import pandas as pd

from winnable.arrays import Array, Booleans, Floats, Integers, sampled_rows
from winnable.backend import Parts, Remote, whole
from winnable.data.columns import kind_of, to_numbers
from winnable.data.frames import Table
from winnable.errors import InputError, counted, quoted
from winnable.partitions.tables import Frames, sample_size, sampled
from winnable.storable import storable
from winnable.wallet.latent.sample import Sample, absent

# The most customers that are brought together on one worker of a cluster.
SAMPLE_ROWS = 500_000
# Enough for figures that need two digits, such as how far the wallets move under another assumption.
_ROUGH_ROWS, _ROWS_OF_EACH_KIND = 50_000, 200
# Fewer buyers than this could show one column inside another by chance, and more would show nothing new.
_FEWEST_COMPARED, _COMPARED_ROWS = 50, 50_000


def amounts(frame: Table, name: str | None) -> Floats:
    """A column as float64, or all blank if the table lacks it."""
    if name is None or name not in frame.columns:
        return absent(len(frame))
    column = frame[name]
    if (
        isinstance(column, pd.Series)
        and (column.dtype.kind == "M" or column.dtype == object)
        and kind_of(column) == "date"
    ):
        raise InputError(f"Column {name!r} should hold amounts of money, but holds dates. Name another column.")
    return to_numbers(column).astype(np.float64, copy=False)


def log_of_positive(values: Floats) -> Floats:
    """NaN for zero, negative and blank amounts. Adding 1 first would make every slope depend on the currency."""
    return np.log(values, out=np.full(len(values), np.nan), where=values > 0)


def total_of(parts: Sequence[Floats]) -> Floats:
    """The sum of the parts that a row has, and never below zero. Blank where it has none."""
    total = parts[0]
    for part in parts[1:]:
        total = np.where(np.isnan(total), part, np.where(np.isnan(part), total, total + part))
    return np.maximum(total, 0)


def notes_on_overlap(parts: Mapping[str, Floats]) -> list[str]:
    """For columns that are about to be added up: refuse a total among them, and note one that seems to hold another."""
    table = np.nan_to_num(np.column_stack([values[:_COMPARED_ROWS] for values in parts.values()]))
    names, largest = list(parts), int(np.argmax(table.sum(axis=0)))
    whole, rest = table[:, largest], np.delete(np.arange(len(names)), largest)
    inside = [at for at in rest if np.all(table[:, at] <= whole * 1.001)]
    if not inside or np.count_nonzero(whole > 0) < _FEWEST_COMPARED:
        return []
    remedy = f"set [[total_spend={names[largest]!r}|--total-spend to it]]"
    if np.allclose(table[:, inside].sum(axis=1), whole, rtol=0.001, atol=0.001 * whole.mean()):
        raise InputError(
            f"{names[largest]!r} is the total of {quoted(names[at] for at in inside)}, so adding up the views would "
            f"count that spend twice. Leave it out of the views, or {remedy}."
        )
    # A smaller kind of spend may never exceed a larger one either, but only a part piles up just below its whole.
    held = [names[at] for at in inside if np.mean(table[whole > 0, at] > 0.8 * whole[whole > 0]) > 0.02]
    if not held:
        return []
    return [
        f"{names[largest]!r} seems to include {quoted(held)}. If it does, total spend counts that part twice: use "
        f"views that do not overlap, or {remedy}."
    ]


@storable("SpendCounts")
@dataclass(frozen=True)
class SpendCounts:
    column: str
    positive: int
    zero: int
    negative: int
    blank: int

    @classmethod
    def of(cls, column: str, values: Floats) -> "SpendCounts":
        masks = (values > 0, values == 0, values < 0, np.isnan(values))
        return cls(column, *(int(np.count_nonzero(mask)) for mask in masks))

    @property
    def unusable(self) -> str:
        """Such as "zero in 3 rows and blank in 1 row", or empty."""
        kinds = {"zero": self.zero, "negative": self.negative, "blank": self.blank}
        return " and ".join(f"{kind} in {counted(count)}" for kind, count in kinds.items() if count)


@dataclass(frozen=True, eq=False)
class Customers:
    """The sample's responses are logs of spend. The other arrays have NaN where a row has no such value.

    `spend` is the total. Only the purchase model reads `views`, each view's own spend, and `purchases`, their count.
    """

    sample: Sample
    spend: Floats
    known: Floats
    bound: Floats
    purchases: Floats
    views: tuple[Floats, ...]

    def __len__(self) -> int:
        return self.sample.n_rows

    @property
    def _arrays(self) -> tuple[Floats, ...]:
        return self.spend, self.known, self.bound, self.purchases, *self.views

    @classmethod
    def _of(cls, sample: Sample, arrays: Sequence[Floats]) -> "Customers":
        spend, known, bound, purchases, *views = arrays
        return cls(sample, spend, known, bound, purchases, tuple(views))

    def take(self, rows: Array | slice) -> "Customers":
        return self._of(self.sample.take(rows), [values[rows] for values in self._arrays])

    @classmethod
    def stack(cls, parts: list["Customers"]) -> "Customers":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(part._arrays for part in parts), strict=True)
        return cls._of(Sample.stack([part.sample for part in parts]), [np.concatenate(own) for own in columns])

    def is_known(self) -> Booleans:
        return ~np.isnan(self.known)

    def as_unknown(self) -> "Customers":
        return replace(self, known=absent(len(self)))

    def share_of(self, wallets: Floats) -> float:
        """Total spend over the total of these wallets, among the rows whose spend is not blank."""
        has_spend = ~np.isnan(self.spend)
        return float(self.spend.sum(where=has_spend) / wallets.sum(where=has_spend))

    def can_be_ordered(self) -> Booleans:
        """Whether any wallet could lie between spend and the upper bound."""
        return (self.spend > 0) & (self.bound >= self.spend)


@storable("MoneyColumns")
@dataclass(frozen=True)
class MoneyColumns:
    """Total spend is the sum of the `spend` columns. `pooled` are the views of the purchase method, and else empty.

    `zero_is_known` says that a known wallet of 0 is one, and does not stand for a blank.
    """

    spend: tuple[str, ...]
    known_wallet: str | None
    upper_bound: str | None
    purchases: str | None = None
    pooled: tuple[str, ...] = ()
    zero_is_known: bool = False

    def customers(self, frame: Table, sample: Sample) -> Customers:
        views = tuple(amounts(frame, name) for name in self.pooled)
        return Customers(sample, *self.read(frame), amounts(frame, self.purchases), views)

    def read(self, frame: Table) -> tuple[Floats, Floats, Floats]:
        """Total spend, the known wallets that are possible, and the upper bound."""
        spend = total_of([amounts(frame, name) for name in self.spend])
        known = amounts(frame, self.known_wallet)
        if self.known_wallet is not None:
            known = np.where((known >= 0 if self.zero_is_known else known > 0) & ~(known < spend), known, np.nan)
        return spend, known, amounts(frame, self.upper_bound)


@dataclass(frozen=True)
class Tally:
    """Counts of the columns of money. Those of separate rows add up."""

    spend: tuple[SpendCounts, ...]  # the views', and then the other parts of the total
    rows: int
    above_bound: int
    blank_bounds: int
    refused_known: int

    @classmethod
    def of(cls, frame: pd.DataFrame, views: Sequence[str], columns: MoneyColumns) -> "Tally":
        names = dict.fromkeys([*views, *columns.spend])
        counts = tuple(SpendCounts.of(name, amounts(frame, name)) for name in names)
        spend, known, bound = columns.read(frame)
        refused = np.isnan(known) & ~np.isnan(amounts(frame, columns.known_wallet))
        return cls(
            counts, len(frame), *(int(np.count_nonzero(rows)) for rows in (spend > bound, np.isnan(bound), refused))
        )

    def __add__(self, other: "Tally") -> "Tally":
        pairs = zip(self.spend, other.spend, strict=True)
        spend = tuple(SpendCounts(one.column, *map(add, astuple(one)[1:], astuple(more)[1:])) for one, more in pairs)
        return Tally(spend, *map(add, astuple(self)[1:], astuple(other)[1:]))

    def require_spend(self) -> None:
        for one in self.spend:
            if not one.positive:
                raise InputError(
                    f"Column {one.column!r} has no spend above zero in any row. Check it, or leave it out."
                )


@dataclass(frozen=True, eq=False)
class CustomerParts:
    """The customers of each partition, beside their row numbers. A table in memory is one partition."""

    parts: Parts[Customers]
    rows: Parts[Integers]
    n_rows: int
    n_predictors: int

    @classmethod
    def of(cls, frames: Frames, samples: Parts[Sample], columns: MoneyColumns, n_predictors: int) -> "CustomerParts":
        rows = frames.parts.map(lambda frame: frame.index.to_numpy())
        return cls(frames.parts.map(columns.customers, samples), rows, frames.n_rows, n_predictors)

    @classmethod
    def in_memory(cls, customers: Customers) -> "CustomerParts":
        n_rows = len(customers)
        return cls(whole(customers), whole(np.arange(n_rows)), n_rows, len(customers.sample.basis.schema))

    @property
    def most_rows(self) -> int:
        """The most that `gather` gives."""
        return self.n_rows if self.parts.is_whole else sample_size(SAMPLE_ROWS, self.n_predictors)

    def gather(self, test: Callable[[Customers], Booleans] | None = None) -> Remote[Customers]:
        """The customers who pass a test, in one place. On a cluster, if they are many, a random sample of them."""
        n_passing = self.n_rows if test is None else self.parts.map(lambda own: int(test(own).sum())).sum().get()
        rate = self.most_rows / max(n_passing, 1)

        def choose(customers: Customers, rows: Integers) -> Customers:
            if test is not None:
                customers, rows = customers.take(passed := test(customers)), rows[passed]
            return customers if rate >= 1 else customers.take(sampled(rows, rate))

        return self.parts.map(choose, self.rows).combine(Customers.stack)

    def rough_sample(self, seed: int) -> Remote[Customers]:
        """Random customers, with some of each kind that an anchor needs. The partitions make no difference to it."""
        if self.n_rows <= _ROUGH_ROWS:
            return self.parts.combine(Customers.stack)

        def first_of_each_kind(customers: Customers, rows: Integers) -> list[Integers]:
            return [rows[kind][:_ROWS_OF_EACH_KIND] for kind in (customers.is_known(), customers.can_be_ordered())]

        def earliest(parts: list[list[Integers]]) -> list[Integers]:
            return [np.concatenate(kind)[:_ROWS_OF_EACH_KIND] for kind in zip(*parts, strict=True)]

        def choose(customers: Customers, rows: Integers, chosen: Integers) -> Customers:
            return customers.take(np.isin(rows, chosen))

        kinds = self.parts.map(first_of_each_kind, self.rows).combine(earliest).get()
        chosen = np.concatenate([sampled_rows(self.n_rows, _ROUGH_ROWS, seed), *kinds])
        return self.parts.map(choose, self.rows, chosen).combine(Customers.stack)
