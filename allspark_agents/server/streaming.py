"""One reply as server-sent events."""

from __future__ import annotations

import asyncio
import itertools
import json
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from operator import itemgetter

from allspark_agents.errors import AllsparkError
from allspark_agents.events import Event, Listener
from allspark_agents.server.refusals import Refusal
from allspark_agents.server.replies import Json, Piece, Pieces, Reply
from allspark_agents.trace import Trace


class _Feed:
    """Carries pieces from the runtime's loop to the server's, which takes all that have come."""

    def __init__(self, pieces: Pieces) -> None:
        self.ready = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._pieces = pieces
        self._waiting: deque[Piece] = deque()
        self._woken = False

    def listen(self, event: Event) -> None:
        self._waiting.extend(piece for piece in self._pieces.of(event) if piece[1])
        if self._waiting and not self._woken and not self._loop.is_closed():
            self._woken = True
            self._loop.call_soon_threadsafe(self.ready.set)

    def take(self) -> list[Json]:
        self.ready.clear()
        self._woken = False
        pieces = [self._waiting.popleft() for _ in range(len(self._waiting))]
        runs = itertools.groupby(pieces, itemgetter(0))
        return [{field: "".join(text for _, text in run)} for field, run in runs]


async def stream(
    solve: Callable[[Listener], Awaitable[Trace]], reply: Reply, *, with_usage: bool
) -> AsyncGenerator[bytes, None]:
    """A failure before any text is raised, so that it can have its own HTTP status."""
    feed = _Feed(Pieces(reply.stops))
    solving = asyncio.ensure_future(solve(feed.listen))
    solving.add_done_callback(lambda _: feed.ready.set())
    opening = [{"role": "assistant", "content": ""}]
    try:
        done = False
        while not done:
            await feed.ready.wait()
            done = solving.done()
            if deltas := feed.take():
                yield _events(*map(reply.chunk, opening + deltas))
                opening = []
        trace = solving.result()
    except AllsparkError as error:
        if opening:
            raise
        yield _events(Refusal.of(error).body)
        return
    finally:
        solving.cancel()
    last = [*map(reply.chunk, opening), reply.chunk({}, reply.finish_reason(trace))]
    yield _events(*last, *[reply.usage_chunk(trace)] * with_usage) + b"data: [DONE]\n\n"


def _events(*payloads: Json) -> bytes:
    return "".join(f"data: {json.dumps(payload)}\n\n" for payload in payloads).encode()
