"""A run's metrics, as JSON Lines in its folder."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from pydantic import ValidationError

from allspark_agents.errors import UsageError, describe_invalid
from allspark_agents.files import read_limited, write_atomically
from allspark_agents.records import Record

_FILE = "metrics.jsonl"
_MAX_BYTES = 2**30


class Row(Record):
    version: Literal[1] = 1
    step: int
    """Updates done."""
    phase: str
    """A recipe's section, or `panel`."""
    values: dict[str, float]


@dataclass(frozen=True, slots=True)
class Progress:
    doing: str
    """In words. The last is `done`, `stopped` (at the cap), `interrupted` or `failed`."""
    step: int
    steps: int
    rows: Sequence[Row]
    """All so far, those of earlier resumes too."""
    error: str | None = None
    """The latest that dropped a group or left an answer ungraded, and did not stop the run."""


Listener: TypeAlias = Callable[[Progress], None]
Sink: TypeAlias = Callable[[Row], None]


def read_metrics(folder: Path) -> list[Row]:
    """A last line that a kill tore is left out."""
    path = folder / _FILE
    try:
        return list(map(Row.model_validate_json, read_limited(path, _MAX_BYTES).split(b"\n")[:-1]))
    except ValidationError as error:
        raise UsageError(f"{path} is not a run's metrics. {describe_invalid(error)}.") from None


def series(rows: Sequence[Row]) -> dict[str, dict[int, float]]:
    """Each metric's finite values, by step."""
    curves: dict[str, dict[int, float]] = {}
    for row in rows:
        for name, value in row.values.items():
            if math.isfinite(value):
                curves.setdefault(name, {})[row.step] = value
    return curves


class Metrics:
    def __init__(self, folder: Path, keep: int) -> None:
        """Rows after the first `keep` are of updates that the checkpoint does not hold."""
        self._path = folder / _FILE
        self.rows = read_metrics(folder)[:keep] if self._path.exists() else []
        write_atomically(self._path, "".join(map(_line, self.rows)))
        self.sinks: list[Sink] = []

    def add(self, step: int, phase: str, values: Mapping[str, float]) -> None:
        row = Row(step=step, phase=phase, values=dict(values))
        self.rows.append(row)
        with self._path.open("a") as file:
            file.write(_line(row))
        for sink in self.sinks:
            sink(row)


def _line(row: Row) -> str:
    return json.dumps(row.model_dump()) + "\n"
