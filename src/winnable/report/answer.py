"""A question and its plain answer."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Answer:
    question: str
    verdict: str
    detail: str
    tone: Literal["yes", "no", "unsure"] = "unsure"
