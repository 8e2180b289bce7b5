"""From the survey of a text column to its kind, its decimal mark and its date order. Doubt is never guessed away."""

from collections.abc import Callable

from winnable.data.columns import Kind
from winnable.io.part import DATE_ORDERS
from winnable.io.survey import RULES_OUT, Form, Seen, Survey

# A column of codes has at most this many numbers among its words.
_FEW_NUMBERS = 15
_FEW_WORDS = 5
_STRAY_SHARE = 0.01
_MINORITY_SHARE = 0.2
_AS_CATEGORIES = "If the column holds labels, name it in [[categories=|--categories]]."
_CORRECT = "Correct it, leave it blank, or remove the row."


class CellError(Exception):
    """A value that stops its column from being read. The table adds the column's name and the line."""

    def __init__(self, value: str, complaint: str) -> None:
        super().__init__(value, complaint)
        self.value, self.complaint = value, complaint


def kind_shown(survey: Survey) -> Kind:
    """The kind that most of a column shows. `require_kind` then refuses any stray values."""
    numbers, dates, truths, words = (survey[form] for form in (Form.NUMBER, Form.DATE, Form.TRUTH, Form.WORD))
    if dates.rows > numbers.rows + truths.rows:
        others = words.rows + numbers.rows + truths.rows
        real = survey[Form.IMPOSSIBLE_DATE].rows < dates.rows / 2
        swamped = dates.distinct > _FEW_NUMBERS and words.distinct <= _FEW_WORDS
        return "date" if real and (swamped or others <= _MINORITY_SHARE * dates.rows) else "category"
    if is_code(survey):
        return "category"
    if truths and not (words or survey[Form.NOT_BIT]) and truths.rows > _STRAY_SHARE * numbers.rows:
        return "category" if survey[Form.YES_NO] else "number"
    if words.distinct > _FEW_NUMBERS and survey[Form.MEASURE].rows == words.rows:
        return "number"
    other = Seen(words.rows + truths.rows + dates.rows, words.distinct + truths.distinct + dates.distinct)
    return "number" if not other or _are_strays(other, survey) else "category"


def is_code(survey: Survey) -> bool:
    """Digits with leading zeros, or too many for a float, name things and do not count them."""
    numbers, coded = survey[Form.NUMBER], survey[Form.PADDED].rows + survey[Form.LONG].rows
    is_slip = numbers.distinct > _FEW_NUMBERS and coded <= max(1, _STRAY_SHARE * numbers.rows)
    return coded > 0 and not is_slip and not survey[Form.MARKED]


def is_plain(survey: Survey, decimal: str) -> bool:
    """Whether a column holds nothing but blanks, markers, and numbers with no more than a sign and this mark."""
    grouped = Form.OPEN_COMMA if decimal == "." else Form.OPEN_POINT
    return not survey.shows(Form.DATE, Form.TRUTH, Form.WORD, Form.DRESSED, Form.GROUPED, grouped)


def _are_strays(other: Seen, survey: Survey) -> bool:
    numbers = survey[Form.NUMBER]
    if numbers.distinct > _FEW_NUMBERS:
        return other.distinct <= _FEW_WORDS or other.rows <= _MINORITY_SHARE * numbers.rows
    if survey[Form.BAND].rows == other.rows:
        return False
    return other.rows <= max(2, _STRAY_SHARE * numbers.rows) and other.rows < numbers.rows / 2


def require_kind(survey: Survey, kind: Kind, *, chosen: bool) -> None:
    """Refuse values of another kind. `chosen` means that a model or a role, not the column, set the kind."""
    if kind == "date":
        strays = [Form.WORD, Form.NUMBER, Form.TRUTH, Form.IMPOSSIBLE_DATE]
    else:
        strays = [Form.WORD, Form.DATE, *([Form.TRUTH] if survey[Form.NOT_BIT] else [])]
    for form in strays:
        if survey[form]:
            more = f" ({survey[form].rows:,} rows are like it)" if survey[form].rows > 1 else ""
            remedy = _CORRECT if chosen else f"{_CORRECT} {_AS_CATEGORIES}"
            raise CellError(survey[form].example, f"which is not a {kind}{more}. {remedy}")
    if kind == "date" and survey[Form.UNKNOWN_ZONE]:
        raise CellError(
            survey[Form.UNKNOWN_ZONE].example,
            f"whose letters do not name one time zone. Write its offset instead, such as +05:30. {_AS_CATEGORIES}",
        )
    if kind == "number" and len(survey.currencies) > 1:
        first, second, *_ = survey.currencies.values()
        raise CellError(second, f"but also {first!r}. Convert the amounts to one currency.")
    if kind == "number" and survey[Form.PERCENT] and survey[Form.NOT_PERCENT]:
        raise CellError(
            survey[Form.NOT_PERCENT].example,
            f"but also {survey[Form.PERCENT].example!r}. Write all of them as percentages, or none.",
        )


def marks_shown(survey: Survey) -> set[str]:
    return {mark for mark, form in ((".", Form.ONLY_POINT), (",", Form.ONLY_COMMA)) if survey[form]}


def decimal_mark(survey: Survey, given: str | None, elsewhere: Callable[[], set[str]], point_is_usual: bool) -> str:
    """`elsewhere` gives the marks that the table's other columns show."""
    point, comma = survey[Form.ONLY_POINT], survey[Form.ONLY_COMMA]
    if point and comma:
        rare, usual = sorted((comma, point), key=lambda seen: seen.rows)
        raise CellError(rare.example, f"but also {usual.example!r}. Use one decimal mark. {_AS_CATEGORIES}")
    if given is not None and (against := comma if given == "." else point):
        raise CellError(against.example, f"which is no number if [[decimal|--decimal]] is {given!r}. {_CORRECT}")
    if given or point or comma:
        return given or ("." if point else ",")
    open_point, open_comma = survey[Form.OPEN_POINT], survey[Form.OPEN_COMMA]
    if not (open_point or open_comma):
        return "."
    marks = elsewhere()
    if point_is_usual and not open_comma:
        if marks != {","}:
            return "."
    elif len(marks) == 1:
        return next(iter(marks))
    example = (open_comma or open_point).example
    raise CellError(
        example,
        f"where the {'comma' if open_comma else 'point'} could mark thousands or decimals. Say which is the "
        'decimal mark with [[decimal="." or decimal=","|--decimal point or --decimal comma]].',
    )


def orders_shown(survey: Survey) -> set[str]:
    """The date orders under which every value is a date."""
    orders = {order for order in DATE_ORDERS if not survey[RULES_OUT[order]]}
    # With a short year, only 25-03-14 is commonly written year first.
    return orders - {"ymd"} if len(orders) > 1 and not survey[Form.DASHED_SHORT_YEAR] else orders


def date_order(survey: Survey, given: str | None, elsewhere: Callable[[], set[str]]) -> str:
    """`elsewhere` gives the orders that the table's other columns settle."""
    if given is not None:
        if against := survey[RULES_OUT[given]]:
            raise CellError(against.example, f"which is no date if [[date_order|--date-order]] is {given}. {_CORRECT}")
        return given
    orders = orders_shown(survey)
    if not orders:
        rare, usual = sorted((survey[Form.NOT_DMY], survey[Form.NOT_MDY]), key=lambda seen: seen.rows)
        raise CellError(rare.example, f"but also {usual.example!r}. Put day and month in one order throughout.")
    if len(orders) == 1 or not survey[Form.OPEN_DATE]:
        return min(orders)
    if len(settled := elsewhere()) == 1 and settled <= orders:
        return min(settled)
    if not settled and not survey[Form.UNDOTTED_DATE] and "dmy" in orders:
        # Wherever dates are written with dots, the day comes first.
        return "dmy"
    choices = " or ".join(sorted(orders))
    raise CellError(
        survey[Form.OPEN_DATE].example,
        f"and no value shows which part is the day. Set [[date_order|--date-order]] to {choices}.",
    )
