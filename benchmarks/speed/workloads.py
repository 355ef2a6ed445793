"""The work that every side does. End-of-text is ignored, so all write the same number of tokens."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "speed"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-360M-Instruct"
RANK = 16

Rows = list[list[int]]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@dataclass(frozen=True, slots=True)
class Workload:
    problems: int
    rollouts: int
    chunks: tuple[int, ...]
    """The student's first, then turn about."""
    temperature: float
    teacher: str | None
    """`adapter` (on the small model) or `small`."""
    student: str = "small"
    rivals: tuple[str, ...] = ()
    """Peers of which only the fastest matters."""
    others: tuple[str, ...] = ()
    """Peers that are timed in full, however slow."""
    trains: bool = False

    @property
    def tokens(self) -> int:
        return self.problems * self.rollouts * sum(self.chunks)

    def scaled(self, share: float) -> Workload:
        """Fewer or more problems or, where there is only one, turns."""
        if self.problems > 1:
            return replace(self, problems=max(1, round(self.problems * share)))
        later = max(1, round((len(self.chunks) - 1) * share))
        return replace(self, chunks=(self.chunks[0], *self.chunks[-1:] * later))

    def warm_up(self, device: str) -> Workload:
        """An update keeps its length, so that it claims its memory. A GPU compiles each shape."""
        if device != "cpu":
            return self
        chunks = self.chunks if self.trains else (2, 2)[: len(self.chunks)]
        return replace(self, problems=min(self.problems, 1 if self.trains else 4), chunks=chunks)


_SERVERS = ("loop", "llama-server", "continuous")
_LLAMAS = ("llama-server", "llama-server-lookup")
_HANDOFFS = (16, 32, 32, 32)

WORKLOADS = {
    "W1": Workload(12, 8, _HANDOFFS, 1, "adapter", rivals=_SERVERS),
    "W1-alone": Workload(12, 8, (112,), 1, None, "adapter"),
    "W2": Workload(100, 1, _HANDOFFS, 0, "small", "large", _SERVERS),
    "W3": Workload(1, 1, (16, *[32] * 7), 0, "small", "large", _LLAMAS, ("loop",)),
    "W4": Workload(12, 8, (64,), 1, None, rivals=("trl", "loop"), trains=True),
    "W5": Workload(1, 1, (256,) * 16, 1, "adapter"),
}


class Trial(BaseModel):
    """One side's run of one workload, in a process of its own."""

    name: str
    side: str
    workload: Workload
    models: dict[str, str]
    """By `small`, `large` and `adapter`; `merged` is the adapter in its base, for peers."""
    problems: list[str]
    warm_up_problems: list[str]
    ids: dict[str, list[int]]
    """Each problem's prompt: the very ids that we read."""
    device: str
    dtype: str
    threads: int

    @property
    def warm_up(self) -> Workload:
        return self.workload.warm_up(self.device)

    def file(self, kind: str) -> Path:
        return CACHE / f"{self.name}-{self.side}.{kind}"

    def peer_models(self) -> list[str]:
        """The student's, then the teacher's. Merging spares peers the adapter's arithmetic."""
        roles = filter(None, (self.workload.student, self.workload.teacher))
        return [self.models["merged" if role == "adapter" else role] for role in roles]

    def prompt_ids(self, problems: list[str]) -> Rows:
        """One for each rollout."""
        return [self.ids[problem] for problem in problems for _ in range(self.workload.rollouts)]

    def timed(self, write: Callable[[Workload, Rows], int]) -> Result:
        """`write` returns how many tokens it sampled."""
        write(self.warm_up, self.prompt_ids(self.warm_up_problems))
        self.file("started").touch()
        started = time.perf_counter()
        tokens = write(self.workload, self.prompt_ids(self.problems))
        return Result(seconds=time.perf_counter() - started, tokens=tokens)


class Result(BaseModel):
    seconds: float
    tokens: int
    stopped: bool = False
    """It was ended after `seconds`, far behind another peer."""
    loading: float = 0.0
    """Everything else in the process: imports, loading and the warm-up."""
    peak_bytes: int = 0
    device_bytes: int = 0
    operations: float | None = None
    """In the products with weights, for the tokens that were read."""
    turns: list[tuple[int, float]] = []
    """For one problem: the tokens read and the seconds taken by each turn."""
