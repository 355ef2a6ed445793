"""Chooses a verifier for a row that names none."""

from __future__ import annotations

import re
from typing import Any

from pydantic import JsonValue

from allspark_agents.benchmarks.verifiers import BUILT_IN, open_verifier
from allspark_agents.benchmarks.verifiers.base import MAX_ANSWER_CHARACTERS, as_text
from allspark_agents.benchmarks.verifiers.numbers import MATH_WORDS, read_quantity
from allspark_agents.benchmarks.verifiers.registry import VerifierLike
from allspark_agents.errors import UsageError
from allspark_agents.verifier import Verifier

_TESTS = re.compile(r'\s*\{\s*"(?:inputs|outputs|fn_name)"')
_GRID = re.compile(r"\[\[[\d ,\[\]]*\Z")
_LISTED_OPTIONS = re.compile(r"(?<!\w)B[.):]")
_MATH_MARK = re.compile(r"[\\^=]|####|\$.*\$")
# Sympy would take these for sums and products, so that 2-1 would be 3-2, and H2O would be O2H.
_LABEL = re.compile(
    r"\d+([-/.:])\d+\1\d+(?:[T ][\d:]+)?|\d+[-–]\d+"  # dates, versions, scores and spans
    r"|[A-Z]+\d[A-Z\d-]*|(?:[A-Za-z]\.){2,}|[^#&@]*[#&@].*|[^\W\d\0-\u03ff]"
)


def named_verifier(cell: Any) -> str:
    """A data file may come from anyone, so it cannot name a function to run."""
    name = as_text(cell)
    if name.lower() not in BUILT_IN:
        raise ValueError(
            f"a file may name only the verifiers {', '.join(BUILT_IN)}, not {name!r:.60}; "
            "pass your own with --verifier"
        )
    return name.lower()


def gold_and_verifier(
    answer: Any, verifier: VerifierLike | None = None
) -> tuple[JsonValue, Verifier]:
    """One gold answer, checked, and the verifier that is named or that suits it."""
    opened = open_verifier(verifier or infer_verifier(answer))
    try:
        return opened.read_gold(answer), opened
    except ValueError as error:
        raise UsageError(f"Cannot grade with {opened.name}: {error}.") from None


def infer_verifier(answer: Any, problem: str | None = None) -> str:
    """Each row decides for itself, so adding rows changes no other row's grading."""
    text = as_text(answer)
    if isinstance(answer, dict) or _TESTS.match(text):
        return "code"
    if isinstance(answer, list) and _GRID.match(text):
        return "arc"
    if re.fullmatch(r"\(?[A-J]\)?", text) and (problem is None or _LISTED_OPTIONS.search(problem)):
        return "choice"
    if len(text) > MAX_ANSWER_CHARACTERS or _MATH_MARK.search(text) or read_quantity(text):
        return "math"
    words = set(re.findall(r"[^\W\d_]{3,}|^[^\W\d_]{2}$", text)) - MATH_WORDS
    is_prose = len(text.split()) > 12 and re.search(r"\d", text)  # refused by math, with the reason
    return "exact" if (words and not is_prose) or _LABEL.fullmatch(text) else "math"
