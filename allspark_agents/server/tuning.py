"""The solver that one request asks for. It shares the served one's models, caches and ledger."""

from __future__ import annotations

import copy

from allspark_agents.pair import Pair
from allspark_agents.plan import Plan
from allspark_agents.scheduler import reasoning_ceiling
from allspark_agents.server.chat_request import ChatRequest
from allspark_agents.server.refusals import Refusal
from allspark_agents.solver import Solver

_SAMPLING = {"temperature", "top_p", "top_k"}
_TUNING = _SAMPLING | {"reasoning_effort", "max_tokens", "max_completion_tokens", "stop"}


def tuned(solver: Solver, request: ChatRequest) -> Solver:
    asked = request.model_dump(include=_TUNING, exclude_none=True)
    if not asked:
        return solver
    if not isinstance(solver, Pair):
        name = min(asked)
        raise Refusal(400, f"This model takes no {name!r}.", "unsupported_parameter", name)
    pair = copy.copy(solver)
    sampling = {name: asked[name] for name in asked.keys() & _SAMPLING}
    effort = asked.get("reasoning_effort", pair.student.effort)
    pair.teacher = pair.teacher and pair.teacher.replace(**sampling)
    pair.student = pair.student.replace(**sampling, effort=effort)
    pair.plan = Plan(answer_stop=(*pair.plan.answer_stop, *asked.get("stop", ()))).over(pair.plan)
    if total := request.max_completion_tokens or request.max_tokens:
        _limit_to(max(total - cue_tokens(pair), 1), pair)
    return pair


def cue_tokens(solver: Solver) -> int:
    """A student with no reasoning channel has its answer begun for it, and a client sees that."""
    if not isinstance(solver, Pair):
        return 0
    format = solver.student.format
    return len(format.codec.encode(format.answer_cue))


def _limit_to(total: int, pair: Pair) -> None:
    """OpenAI's limit counts reasoning and answer. The answer keeps its room, up to half."""
    plan = pair.plan
    total = min(total, plan.max_total or total)
    ceiling = reasoning_ceiling(plan, pair.student.ceiling_effort)
    if pair.student.ceiling_effort is not None:  # it has had its effect
        pair.student = pair.student.replace(effort=None)
    reasoning = min(ceiling, total - min(plan.max_answer, total // 2))
    answer = min(plan.max_answer, total)
    pair.plan = Plan(max_total=total, max_reasoning=reasoning, max_answer=answer).over(plan)
