"""A trace, or the events on the way to one, as OpenAI's completion and its chunks."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from typing import Any, TypeAlias

from allspark_agents.events import Event, Finished, Text, TurnEnded
from allspark_agents.markers import MarkerFilter
from allspark_agents.pair import STAGE
from allspark_agents.trace import Trace, Turn

Json: TypeAlias = dict[str, Any]
Piece: TypeAlias = tuple[str, str]
"""A field of the message, and text to add to it."""

_AFTER_A_STAGE = "\n\n"


def _is_the_answer(written: Turn | Text) -> bool:
    """Of a solver with other stages, only the end tells which reply counts: all are reasoning."""
    return written.kind == "answer" and written.stage == STAGE


def _ending(turn: Turn) -> str:
    return _AFTER_A_STAGE if turn.kind == "answer" and not _is_the_answer(turn) else ""


def _content(trace: Trace, stops: frozenset[str]) -> str:
    """The solver obeys `stops` in what it samples, but not in or across the answer's cue."""
    until_stop = MarkerFilter(frozenset(), stops)
    return (until_stop.feed(trace.answer) + until_stop.finish(cut=False)).strip()


class Pieces:
    """Streamed pieces add up to exactly the message that is not streamed."""

    def __init__(self, stops: frozenset[str]) -> None:
        self._until_stop = MarkerFilter(frozenset(), stops)
        self._answered = False
        self._space = ""

    def of(self, event: Event) -> Iterator[Piece]:
        match event:
            case Text() if _is_the_answer(event):
                yield "content", self._trimmed(self._until_stop.feed(event.text))
            case Text():
                yield "reasoning_content", event.text
            case TurnEnded(turn):
                yield "reasoning_content", _ending(turn)
            case Finished(trace) if trace.status == "done" and not self._answered:
                yield "content", _content(trace, self._until_stop.stops)
            case Finished():
                yield "content", self._trimmed(self._until_stop.finish(cut=False))

    def _trimmed(self, text: str) -> str:
        text = self._space + text if self._answered else text.lstrip()
        words = text.rstrip()
        self._space = text[len(words) :]
        self._answered |= bool(words)
        return words


class Reply:
    def __init__(self, model: str, stops: frozenset[str], cue_tokens: int) -> None:
        self.stops = stops
        self._cue_tokens = cue_tokens
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, trace: Trace) -> Json:
        thoughts = (turn.text + _ending(turn) for turn in trace.turns if not _is_the_answer(turn))
        message = {
            "role": "assistant",
            "content": _content(trace, self.stops),
            "reasoning_content": "".join(thoughts),
            "refusal": None,
        }
        choices = [_choice({"message": message}, self.finish_reason(trace))]
        usage = _usage(trace, self._cue_tokens)
        return self._head | {"object": "chat.completion", "choices": choices, "usage": usage}

    def chunk(self, delta: Json, finish: str | None = None) -> Json:
        choices = [_choice({"delta": delta}, finish)]
        return self._head | {"object": "chat.completion.chunk", "choices": choices}

    def usage_chunk(self, trace: Trace) -> Json:
        return self.chunk({}) | {"choices": [], "usage": _usage(trace, self._cue_tokens)}

    def finish_reason(self, trace: Trace) -> str:
        answered = trace.turns_of(trace.stage.name, "answer")
        ended = not trace.answer_cut_off or _content(trace, self.stops) != trace.answer
        return "stop" if answered and ended else "length"


def _choice(fields: Json, finish: str | None) -> Json:
    return {"index": 0, **fields, "logprobs": None, "finish_reason": finish}


def _usage(trace: Trace, cue_tokens: int) -> Json:
    """As one model would count it: the prompt once, and what was kept, in the student's tokens."""
    prompt = len(trace.stages[0].prompt_ids["student"])
    answers = trace.turns_of(trace.stage.name, "answer")
    cue = cue_tokens if answers else 0
    completion = cue + sum(map(_length, trace.turns))
    answer = cue + sum(map(_length, answers))
    cached = trace.turns[0].usage.cached if trace.turns else 0
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": min(cached, prompt)},
        "completion_tokens_details": {"reasoning_tokens": completion - answer},
    }


def _length(turn: Turn) -> int:
    return turn.tokens if turn.kind == "answer" else turn.shared_tokens
