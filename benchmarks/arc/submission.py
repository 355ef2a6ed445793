"""Kaggle's submission format: two attempts for each test input of each task."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from allspark_agents.benchmarks.arc import sources
from allspark_agents.benchmarks.arc.grids import Grid
from allspark_agents.benchmarks.arc.reading import PathLike
from allspark_agents.errors import UsageError
from allspark_agents.files import user_path, write_atomically

Entry: TypeAlias = dict[str, Grid]
Submission: TypeAlias = Mapping[str, object]
"""Anyone's: what a task's id maps to may be malformed."""

ATTEMPTS = ("attempt_1", "attempt_2")
PLACEHOLDER = [[0, 0], [0, 0]]
"""Kaggle's own filler. `[[0]]` would not do: it is the answer to some tasks."""


def entry_of(best_first: Sequence[Grid]) -> Entry:
    """One test input's entry, valid however few grids there are."""
    chosen = best_first[: len(ATTEMPTS)] or [PLACEHOLDER]
    return dict(zip(ATTEMPTS, (chosen[0], chosen[-1]), strict=True))


def write_submission(path: PathLike, submission: Mapping[str, Sequence[Entry]]) -> None:
    write_atomically(user_path(path), json.dumps(submission, separators=(",", ":")))


def read_submission(path: PathLike) -> Submission:
    file = user_path(path)
    if file.is_dir():
        found = ", ".join(map(str, sorted(file.glob("submissions/*/submission.json"))))
        advice = f"Name one of: {found}." if found else "The submission comes before the tasks."
        raise UsageError(f"{path} is a folder, not a submission. {advice}")
    data = sources.load_json(sources.read_file(file), path)
    if not isinstance(data, dict) or (data and not any(map(_has_attempts, data.values()))):
        raise UsageError(
            f"{path} is not a submission, which maps each task's id to a list of "
            '{"attempt_1": GRID, "attempt_2": GRID}, one for each test input.'
        )
    return data


def _has_attempts(entries: object) -> bool:
    """An empty list or null is a task that was given up on."""
    if not isinstance(entries, list):
        return entries is None
    return not any(entries) or any(isinstance(e, dict) and e.keys() & ATTEMPTS for e in entries)
