"""Reads one turn's tokens as they arrive: its clean text, and where and why it stops."""

from __future__ import annotations

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

from allspark_agents.format import Codec
from allspark_agents.markers import MarkerFilter
from allspark_agents.trace import Stop


class Decoder:
    """Token ids to text, holding back half a character and dropping bytes that form none."""

    def __init__(self, codec: Codec) -> None:
        self.bytes_read = 0
        self.codec = codec
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="ignore")

    def decode(self, ids: Sequence[int]) -> str:
        return self.text_of(b"".join(self.codec.pieces(ids)))

    def text_of(self, data: bytes) -> str:
        self.bytes_read += len(data)
        # Routes that return text have already turned half a character into U+FFFD.
        return self._utf8.decode(data).replace("\ufffd", "")


class TurnReader:
    def __init__(
        self,
        decoder: Decoder,
        markers: MarkerFilter,
        *,
        max_tokens: int,
        stop_ids: frozenset[int],
        handoff: tuple[str, ...] = (),
    ) -> None:
        self.ids: list[int] = []
        self.text = ""
        self.verbatim = 0
        """How much of `text` its leading ids spell exactly, with nothing removed."""
        self.bytes_kept = 0
        """The size of `text` in UTF-8."""
        self.stop: Stop | None = None
        self.stop_id: int | None = None
        self.received = 0
        self.markers = markers
        self._decoder = decoder
        self._max_tokens = max_tokens
        self._stop_ids = stop_ids
        self._handoff = handoff
        self._last_byte = _last_bytes(markers.stops, handoff)
        self._recent = ""
        self._longest = max(map(len, handoff), default=0)

    def feed(self, ids: Sequence[int]) -> None:
        """Tokens past the budget or a stop are counted and left out."""
        self.received += len(ids)
        if self.stop:
            return
        ids = ids[: self._max_tokens - len(self.ids)]
        end = min(map(ids.index, self._stop_ids.intersection(ids)), default=len(ids))
        texts = []
        for run, data in self._runs(ids[:end]):
            self.ids += run
            texts.append(self._read(data))
            if self.stop:
                break
        if not self.stop and end < len(ids):
            self.stop, self.stop_id = "end", ids[end]
            self.ids.append(ids[end])
        new = "".join(texts)
        text, self.text = self.text, ""
        text += new  # with no other reference, CPython extends it in place of copying it
        self.text = text
        self.bytes_kept += len(new.encode())
        if self.bytes_kept == self._decoder.bytes_read:
            self.verbatim = len(self.text)

    def finish(self, *, ended: bool) -> Stop:
        """`ended`: the route says that the model stopped by itself, though it sent no stop id."""
        stop = self.stop or ("end" if ended and self.received <= self._max_tokens else "budget")
        if stop == "end":
            self.text += self.markers.finish(cut=False)
        return stop

    def _runs(self, ids: Sequence[int]) -> Iterator[tuple[Sequence[int], bytes]]:
        """Tokens and their bytes, in runs of which only the last token can complete a stop."""
        pieces = self._decoder.codec.pieces(ids)
        data, start, at = b"".join(pieces), 0, 0
        ends: list[int] = []
        while found := self._last_byte.search(data, at):
            ends = ends or list(accumulate(map(len, pieces)))
            last = bisect_right(ends, found.start())
            yield ids[start : last + 1], data[at : ends[last]]
            start, at = last + 1, ends[last]
        yield ids[start:], data[at:]

    def _read(self, data: bytes) -> str:
        decoded = self._decoder.text_of(data)
        text = self.markers.feed(decoded)
        if self.markers.stopped:
            self.stop = "end"
        elif self._handoff:
            self._recent = self._recent[-self._longest :] + decoded
            if any(string in self._recent for string in self._handoff):
                self.stop = "handoff"
        return text


@lru_cache(maxsize=256)
def _last_bytes(stops: frozenset[str], handoff: tuple[str, ...]) -> re.Pattern[bytes]:
    lasts = {re.escape(string.encode()[-1:]) for string in (*stops, *handoff)}
    return re.compile(b"|".join(lasts) or b"(?!)")
