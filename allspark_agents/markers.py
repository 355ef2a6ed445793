"""Removes control markers from a stream of text, however they are split or nested."""

from __future__ import annotations

import re
from functools import lru_cache


@lru_cache(maxsize=256)
def _prefixes(strings: frozenset[str]) -> frozenset[str]:
    return frozenset(string[:end] for string in strings for end in range(1, len(string) + 1))


@lru_cache(maxsize=256)
def _watched(
    markers: frozenset[str], stops: frozenset[str]
) -> tuple[frozenset[str], re.Pattern[str]]:
    openers = {re.escape(string[0]) for string in markers | stops}
    return _prefixes(markers) | _prefixes(stops), re.compile("|".join(openers) or "(?!)")


class MarkerFilter:
    """Lets text through, drops `markers`, and ends at the first of `stops`.

    Text that may still become one of them is held back. It is held as a stack, because removing
    one marker can join the halves of another.
    """

    def __init__(self, markers: frozenset[str], stops: frozenset[str]) -> None:
        self.stopped = False
        self._markers = markers
        self.stops = stops
        self._prefixes, self._opener = _watched(markers, stops)
        self._held: list[str] = []
        self._length = 0  # of all that is held
        self._phantom = 0

    @property
    def held(self) -> tuple[str, ...]:
        return tuple(self._held)

    def resume(self, held: tuple[str, ...], *, release: bool) -> None:
        """Go on from another turn's held text. Without `release` it can only complete a marker."""
        self._held = list(held)
        self._length = sum(map(len, held))
        self._phantom = 0 if release else self._length

    def feed(self, text: str) -> str:
        passed: list[str] = []
        at = 0
        while at < len(text) and not self.stopped:
            if not self._held:
                opener = self._opener.search(text, at)
                end = opener.start() if opener else len(text)
                passed.append(text[at:end])
                at = end
            if at < len(text):
                passed.append(self._take(text[at]))
                at += 1
        return "".join(passed)

    def finish(self, *, cut: bool) -> str:
        """The held text, less any piece of a marker. A lone `<` is one only if the text was cut."""
        pieces = _prefixes(self._markers)
        while self._held and self._held[-1] in pieces and (cut or len(self._held[-1]) > 1):
            self._held.pop()
        return self._release()

    def _take(self, character: str) -> str:
        grown = (self._held.pop() if self._held else "") + character
        self._length += 1
        starts = range(len(grown))
        whole = (at for at in starts if grown[at:] in self._markers or grown[at:] in self.stops)
        if (start := next(whole, None)) is not None:
            return self._remove(grown, start)
        start = next((at for at in starts if grown[at:] in self._prefixes), len(grown))
        if start:
            self._held.append(grown[:start])
        if start == len(grown):
            return self._release()
        self._held.append(grown[start:])
        return ""

    def _remove(self, grown: str, start: int) -> str:
        if start:
            self._held.append(grown[:start])
        self._length -= len(grown) - start
        self._phantom = min(self._phantom, self._length)
        if grown[start:] not in self.stops:
            return ""
        self.stopped = True
        return self.finish(cut=False)

    def _release(self) -> str:
        text = "".join(self._held)[self._phantom :]
        self._held.clear()
        self._length = self._phantom = 0
        return text
