"""One chat request, from its body to the end of its reply or its client's leaving."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from dataclasses import dataclass

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from allspark_agents.events import Listener
from allspark_agents.server.chat_request import ChatRequest
from allspark_agents.server.refusals import Refusal
from allspark_agents.server.replies import Reply
from allspark_agents.server.streaming import stream
from allspark_agents.server.tuning import cue_tokens, tuned
from allspark_agents.solver import Solver
from allspark_agents.trace import Trace

MAX_BODY_BYTES = 2 * 2**20
BODY_SECONDS = 30

_STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


@dataclass
class Service:
    solver: Solver
    name: str
    max_clients: int
    open_requests: int = 0


class Exchange(Response):
    """The work is done in the response, where a client's leaving can be seen."""

    def __init__(self, service: Service) -> None:
        super().__init__()
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        if service.open_requests >= service.max_clients:
            message = f"The server is at its limit of {service.max_clients:,} requests."
            raise Refusal(429, message, "rate_limit_exceeded", retry=True)
        service.open_requests += 1
        try:
            chat = ChatRequest.parse(await _read_body(Request(scope, receive)))
            await _until_client_leaves(self._answer(chat, scope, receive, send), receive)
        except ClientDisconnect:
            pass
        finally:
            service.open_requests -= 1

    async def _answer(self, chat: ChatRequest, scope: Scope, receive: Receive, send: Send) -> None:
        solver, prompt = tuned(self._service.solver, chat), chat.prompt
        reply = Reply(self._service.name, frozenset(chat.stop or ()), cue_tokens(solver))

        def solve(listener: Listener | None) -> Awaitable[Trace]:
            return solver.asolve(prompt, seed=chat.seed, listener=listener)

        if chat.stream:
            await _send_stream(stream(solve, reply, with_usage=chat.wants_usage), send)
        else:
            await JSONResponse(reply.whole(await solve(None)))(scope, receive, send)


async def _read_body(request: Request) -> bytes:
    kind = request.headers.get("content-type", "").partition(";")[0]
    if kind.strip().lower() != "application/json":
        raise Refusal(415, "Send the body with Content-Type: application/json.")
    body = bytearray()
    declared = int(request.headers.get("content-length", 0))
    _require_size(declared)
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for part in request.stream():
                body += part
                _require_size(len(body))
    except TimeoutError:
        raise Refusal(408, f"The body did not arrive within {BODY_SECONDS} seconds.") from None
    return bytes(body)


def _require_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        message = f"The body is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB."
        raise Refusal(413, message, "request_too_large")


async def _until_client_leaves(work: Awaitable[None], receive: Receive) -> None:
    """Once the body has been read, the only message left to receive is a disconnection."""
    working, left = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, left], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            working.result()
    finally:
        working.cancel()
        left.cancel()


async def _send_stream(parts: AsyncGenerator[bytes, None], send: Send) -> None:
    async with aclosing(parts):
        part = await anext(parts)
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        while part:
            await send({"type": "http.response.body", "body": part, "more_body": True})
            part = await anext(parts, b"")
        await send({"type": "http.response.body"})
