"""Each arm's result under the run's protocol, with what a task costs."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import Field

from allspark_agents.benchmarks.arc.predictions import predictions, submission_paths, tasks_run
from allspark_agents.benchmarks.arc.problems import problem_id
from allspark_agents.benchmarks.arc.scoring import score
from allspark_agents.benchmarks.arc.submission import entry_of
from allspark_agents.benchmarks.arc.tasks import Task
from allspark_agents.benchmarks.evaluation import (
    ArmSummary,
    Difference,
    Report,
    Results,
    paired,
    task_scores,
)
from allspark_agents.records import Record
from allspark_agents.trace import Limits


class Standing(Record):
    name: str
    protocol: str
    tasks: int
    samples: int
    """For each test input."""
    score: float | None
    """Out of `tasks`, or None with hidden outputs. Official: the fractional score of the two
    submitted grids. Paper: the sum of the tasks' pass@1."""
    whole_tasks: int | None
    """Under the official protocol only."""
    cost_per_task: float | None
    """For all its samples under the official protocol, and for one under the paper's."""
    unfinished: int
    """Samples that failed or are not yet made. Until it is 0, the score is not final."""
    lowest_limits: Limits | None
    """The ceilings on its longest prompt, if the student's context lowered any."""
    versus_student: Difference | None = None
    """In score per task, where both arms have finished the same tasks and samples."""
    submission: str | None
    """Its file, within the run's folder. None for several folders, which have a file each."""
    task_results: dict[str, float] = Field(repr=False)


def standings(report: Report) -> list[Standing]:
    results = report.results
    tasks, paths = tasks_run(results), {} if results.joined else submission_paths(results)
    found = {arm.name: _standing(results, arm, tasks, paths.get(arm.name)) for arm in report.arms}
    students = {arm.effort: found[arm.name] for arm in report.arms if arm.kind == "student"}
    return [_compared(found[arm.name], students.get(arm.effort)) for arm in report.arms]


def _standing(
    results: Results, arm: ArmSummary, every: Sequence[Task], path: str | None
) -> Standing:
    planned = results.planned[arm.name]
    tasks = [task for task in every if problem_id(task.id, 0) in planned]
    scored = all(task.outputs for task in tasks)
    protocol, samples = str(results.settings["protocol"]), max(planned.values())
    official = protocol == "official"
    by_task = (_official if official else _pass_at_1)(results, arm.name, tasks) if scored else {}
    paid_for = (arm.planned - arm.too_long) / (1 if official else samples)
    return Standing(
        name=arm.name,
        protocol=protocol,
        tasks=len(tasks),
        samples=samples,
        score=sum(by_task.values()) if scored else None,
        whole_tasks=sum(each == 1 for each in by_task.values()) if scored and official else None,
        cost_per_task=arm.cost and arm.cost * paid_for / len(tasks),
        unfinished=arm.errors + arm.missing,
        lowest_limits=_lowest_limits(results, arm.name),
        submission=path,
        task_results=by_task,
    )


def _lowest_limits(results: Results, arm: str) -> Limits | None:
    lowered = (each for each in results.of_arm(arm) if each.lowered)
    longest = max(lowered, key=lambda each: len(results.problems[each.problem].text), default=None)
    trace = results.trace(longest) if longest else None
    return trace.stage.limits if trace else None


def _official(results: Results, arm: str, tasks: Sequence[Task]) -> dict[str, float]:
    submission = {
        task.id: list(map(entry_of, predictions(results, arm, task.id, task.tests)))
        for task in tasks
    }
    return score(submission, tasks).task_results


def _pass_at_1(results: Results, arm: str, tasks: Sequence[Task]) -> dict[str, float]:
    return {task.id: 0.0 for task in tasks} | task_scores(results, arm)


def _compared(arm: Standing, student: Standing | None) -> Standing:
    if student is None or student is arm or arm.unfinished or student.unfinished:
        return arm
    ours, theirs = arm.task_results, student.task_results
    if not ours or (ours.keys(), arm.samples) != (theirs.keys(), student.samples):
        return arm
    difference = paired([ours[id] - theirs[id] for id in ours])
    return arm.model_copy(update={"versus_student": difference})
