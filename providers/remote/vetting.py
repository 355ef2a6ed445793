"""The probes that a host must pass, once, where its replies cannot be checked one by one."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Awaitable, Callable
from functools import partial

from allspark_agents.errors import ProviderError
from allspark_agents.format import Format
from allspark_agents.providers.probe import NO_CLOSING, NO_CONTINUATION, goes_on, shows_closing
from allspark_agents.sampler import Ask, Offers


class Vetting:
    def __init__(self, format: Format, offers: Offers, *, takes_ids: bool) -> None:
        self.continues = False
        """It has counted a prompt as we do, or gone on from a half-written count."""
        self.doubted = not takes_ids
        """Its prompts are text, which it may wrap, or it has replied with no usage."""
        self._shows_closing = takes_ids
        self._format = format
        self._offers = offers
        self._probing = asyncio.Lock()
        self._failure: ProviderError | None = None

    async def require(self, ask: Ask) -> None:
        await self.in_turn(partial(self._probe, ask))

    async def in_turn(self, probe: Callable[[], Awaitable[None]]) -> None:
        earlier = self._failure
        async with self._probing:
            # Those who waited share a probe's failure, or each would wait out its own in turn.
            if self._failure and self._failure is not earlier:
                raise copy.copy(self._failure)
            try:
                await probe()
            except ProviderError as error:
                self._failure = error
                raise

    async def _probe(self, ask: Ask) -> None:
        format, context = self._format, self._offers.context
        if self.doubted and not self.continues:
            went_on, _ = await goes_on(format, ask, context)
            self.continues |= went_on
            if not self.continues:
                raise self._refusal(NO_CONTINUATION)
        if not self._shows_closing:
            self._shows_closing = await shows_closing(format, ask, context)
            if not self._shows_closing:
                raise self._refusal(NO_CLOSING)

    def _refusal(self, reason: str) -> ProviderError:
        return ProviderError(f"{self._offers.route} {reason}", fatal=True)
