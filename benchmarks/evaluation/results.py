"""A run's attempts, with its problems and arms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from pydantic import JsonValue

from allspark_agents.benchmarks.evaluation.attempt import Attempt, Key
from allspark_agents.benchmarks.evaluation.experiment import task_of
from allspark_agents.benchmarks.evaluation.log import SavedTrace
from allspark_agents.benchmarks.evaluation.manifest import ArmInfo, Manifest
from allspark_agents.benchmarks.problem import Problem
from allspark_agents.trace import Trace


@dataclass(repr=False, eq=False)
class Results:
    """Only the attempts that `manifest` asks for are seen, whatever else is stored."""

    manifest: Manifest
    problems: dict[str, Problem]
    attempts: dict[Key, Attempt] = field(default_factory=dict)
    traces: dict[Key, Trace | SavedTrace] = field(default_factory=dict)
    spent: float = 0.0
    """Dollars over all resumes, failed and interrupted attempts included."""
    stopped: str | None = None
    """Why the run ended early: its cap or its time limit."""
    joined: bool = False
    """They come from several folders."""

    @property
    def arms(self) -> dict[str, ArmInfo]:
        return self.manifest.arms

    @property
    def title(self) -> str:
        return self.manifest.title

    @property
    def seed(self) -> int:
        return self.manifest.seed

    @property
    def settings(self) -> dict[str, JsonValue]:
        return self.manifest.settings

    @property
    def notes(self) -> dict[str, JsonValue]:
        return self.manifest.notes

    @cached_property
    def planned(self) -> dict[str, dict[str, int]]:
        """The number of attempts that were asked for, by arm and problem."""
        planned: dict[str, dict[str, int]] = {name: {} for name in self.arms}
        for scope in sorted(self.manifest.scopes, key=lambda scope: scope.attempts):
            for arm in scope.arms:
                planned[arm].update(dict.fromkeys(scope.problems, scope.attempts))
        return planned

    def add(self, attempt: Attempt, trace: Trace | SavedTrace | None = None) -> None:
        key = attempt.key
        self.attempts[key] = attempt
        if trace:
            self.traces[key] = trace
        elif not attempt.written:
            self.traces.pop(key, None)

    def of(self, arm: str, problem: str) -> list[Attempt]:
        """In order of their numbers, failed ones too."""
        numbers = range(self.planned[arm].get(problem, 0))
        return [found for n in numbers if (found := self.attempts.get((arm, problem, n)))]

    def of_arm(self, arm: str) -> Iterator[Attempt]:
        for problem in self.planned[arm]:
            yield from self.of(arm, problem)

    def __iter__(self) -> Iterator[Attempt]:
        for arm in self.arms:
            yield from self.of_arm(arm)

    def trace(self, attempt: Attempt) -> Trace | None:
        """None for an attempt that failed before it began."""
        found = self.traces.get(attempt.key)
        trace = found.load() if isinstance(found, SavedTrace) else found
        return trace and trace.model_copy(update={"answer_stage": attempt.answer_stage})


def task_means(problems: Mapping[str, Problem], values: Mapping[str, float]) -> dict[str, float]:
    """From a value for each problem's id to the mean for each task."""
    tasks: defaultdict[str, list[float]] = defaultdict(list)
    for id, value in values.items():
        tasks[task_of(problems[id])].append(value)
    return {task: fmean(each) for task, each in tasks.items()}


def problem_scores(results: Results, arm: str) -> dict[str, float]:
    """The share of correct attempts, for each problem that has a right or a wrong one."""
    scores = {}
    for id in results.planned[arm]:
        if known := [each.correct for each in results.of(arm, id) if each.correct is not None]:
            scores[id] = sum(known) / len(known)
    return scores


def task_scores(results: Results, arm: str) -> dict[str, float]:
    return task_means(results.problems, problem_scores(results, arm))
