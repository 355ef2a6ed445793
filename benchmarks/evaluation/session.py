"""Makes, saves and grades the attempts that a run still lacks."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import replace

from allspark_agents import runtime
from allspark_agents.benchmarks.evaluation.arms import Arm
from allspark_agents.benchmarks.evaluation.attempt import Attempt, Key
from allspark_agents.benchmarks.evaluation.experiment import Experiment
from allspark_agents.benchmarks.evaluation.grading import grade_attempt
from allspark_agents.benchmarks.evaluation.log import AttemptLog
from allspark_agents.benchmarks.evaluation.pacing import Pacing
from allspark_agents.benchmarks.evaluation.results import Results
from allspark_agents.benchmarks.evaluation.vote import sample_to_match
from allspark_agents.benchmarks.problem import Problem
from allspark_agents.errors import ContextError, CostCapReached, ProviderError, ends_the_run
from allspark_agents.ledger import Ledger
from allspark_agents.trace import Trace

_OUT_OF_TIME = "Stopped at the time limit."


class Session:
    """One process's share of a run. `deadline` is in the loop's time."""

    def __init__(
        self,
        experiment: Experiment,
        results: Results,
        log: AttemptLog | None,
        ledger: Ledger,
        concurrency: int,
        deadline: float | None,
        on_attempt: Callable[[Attempt], None],
    ) -> None:
        self._experiment = experiment
        self._results = results
        self._log = log
        self._ledger = ledger
        self._concurrency = concurrency
        self._deadline = deadline
        self._on_attempt = on_attempt
        self._writing = asyncio.Semaphore(concurrency)
        self._pacing = Pacing(ledger, deadline, fewest=len(experiment.arms))
        self._failure: Exception | None = None
        self._votes = {
            arm.name: [vote for vote in experiment.arms if vote.budget_of == arm.name]
            for arm in experiment.arms
        }

    async def run(self) -> None:
        """After an error that ends the run, attempts under way still finish: they are paid for."""
        waiting = self._jobs()

        async def work() -> None:
            for problem, number, arm in waiting:
                for each in (arm, *self._votes[arm.name]):
                    await self._complete(each, problem, (each.name, problem.id, number))

        # Twice the writers, so that grading never keeps one waiting.
        jobs = len(self._experiment.chosen) * len(self._votes) * self._experiment.attempts
        await runtime.gather(work() for _ in range(min(2 * self._concurrency, jobs)))
        if self._failure:
            raise self._failure

    def _jobs(self) -> Iterator[tuple[Problem, int, Arm]]:
        """Every first attempt before any second, and a problem's arms together."""
        leaders = [arm for arm in self._experiment.arms if not arm.budget_of]
        for number in range(self._experiment.attempts):
            for problem in self._experiment.chosen:
                for arm in leaders:
                    yield problem, number, arm

    async def _complete(self, arm: Arm, problem: Problem, key: Key) -> None:
        stored = self._results.attempts.get(key)
        if stored and stored.status == "graded":
            return
        if stored and stored.written:
            trace = self._results.trace(stored)
        else:
            trace = None if self._stopping else await self._write(arm, problem, key)
        if trace:
            verifier = self._experiment.open_verifiers[problem.verifier]
            vote = arm.budget_of is not None
            self._finish(await grade_attempt(key, trace, problem, verifier, vote=vote))

    async def _write(self, arm: Arm, problem: Problem, key: Key) -> Trace | None:
        """Returns a whole trace, which is already saved."""
        rival = self._results.attempts.get((arm.budget_of, *key[1:])) if arm.budget_of else None
        if arm.budget_of and not (rival and rival.status != "error"):
            return None
        async with self._writing, self._pacing.admit(arm.name, self._worst(arm, problem, rival)):
            if self._stopping:
                return None
            try:
                async with asyncio.timeout_at(self._deadline) as limit:
                    trace = await self._solve(arm, problem, key[2], rival)
            except Exception as error:
                self._failed(error, arm, problem, key, out_of_time=limit.expired())
                return None
            attempt = Attempt.of(key, "ungraded", trace)
            self._save(attempt, trace)
            self._pacing.learn(attempt)
        return trace

    async def _solve(self, arm: Arm, problem: Problem, number: int, rival: Attempt | None) -> Trace:
        prompt, seed = self._experiment.prompt(problem), self._experiment.seed_of(problem, number)
        if rival:
            return await sample_to_match(rival, arm.solver, prompt, seed, self._ledger)
        return await arm.solver.asolve(prompt, seed=seed, ledger=self._ledger)

    def _worst(self, arm: Arm, problem: Problem, rival: Attempt | None) -> float:
        if self._ledger.max_cost is None or not (own := self._experiment.estimate(arm, problem)):
            return 0.0
        return (own.cost or 0.0) + (rival.cost or 0.0 if rival else 0.0)

    def _failed(
        self, error: Exception, arm: Arm, problem: Problem, key: Key, *, out_of_time: bool
    ) -> None:
        if out_of_time:
            self._results.stopped = _OUT_OF_TIME
        elif isinstance(error, CostCapReached):
            self._results.stopped = self._results.stopped or str(error)
        # If the estimate had room for the prompt, the overflow is our failure.
        elif isinstance(error, ContextError) and not self._experiment.estimate(arm, problem):
            attempt = Attempt.of(key, "too_long", error.trace, str(error))
            unsolved = replace(attempt, correct=False, score=0.0) if problem.scored else attempt
            self._finish(unsolved, error.trace)
        else:
            if ends_the_run(error):
                self._failure = self._failure or error
            if isinstance(error, ProviderError) or not ends_the_run(error):
                trace = getattr(error, "trace", None)
                self._finish(Attempt.of(key, "error", trace, str(error)), trace)

    @property
    def _stopping(self) -> bool:
        if self._deadline is not None and asyncio.get_running_loop().time() >= self._deadline:
            self._results.stopped = self._results.stopped or _OUT_OF_TIME
        return bool(self._failure or self._results.stopped)

    def _finish(self, attempt: Attempt, trace: Trace | None = None) -> None:
        self._save(attempt, trace)
        self._on_attempt(attempt)

    def _save(self, attempt: Attempt, trace: Trace | None) -> None:
        self._results.add(attempt, self._log.append(attempt, trace) if self._log else trace)
