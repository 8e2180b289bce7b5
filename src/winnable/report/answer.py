"""A question and its plain answer."""

from dataclasses import dataclass
from typing import Literal

from winnable.report.numbers import percent

# The smallest shares hold too few rows ever to be ruled out.
_NEXT_TO_NOBODY = 0.1


@dataclass(frozen=True)
class Answer:
    question: str
    verdict: str
    detail: str
    tone: Literal["yes", "no", "unsure"] = "unsure"


def nobody(question: str, detail: str, highest: float) -> Answer:
    """The gain peaks at treating nobody. Shares up to `highest` were not shown to do worse."""
    if highest <= _NEXT_TO_NOBODY:
        return Answer(question, "Nobody", detail, "no")
    return Answer(question, "Perhaps nobody", f"{detail} Any share up to {percent(highest)} may be as good.")
