"""The real tokenizers that `tml-renderers` carries inside it: no hub and no remote code."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import count

from allspark_agents.errors import UsageError
from allspark_agents.providers.formats.vocabulary import Vocabulary


def is_installed() -> bool:
    return find_spec("tml_renderers") is not None


@cache
def embedded_vocabulary(name: str) -> Vocabulary:
    """`name` is a class in `tml_renderers.tokenizers`."""
    from tml_renderers import tokenizers

    if name not in tokenizers.__all__:
        raise UsageError(f"tml-renderers has no {name}. It has {', '.join(tokenizers.__all__)}.")
    tokenizer = getattr(tokenizers, name)()
    controls = sorted(map(tokenizer.encode_special, tokenizer.special_tokens()))
    pieces: dict[int, bytes] = {}
    for id in count():  # it does not tell its size, and may have gaps below its last marker
        with suppress(ValueError):
            pieces[id] = tokenizer.decode_bytes([id])
        if id not in pieces and id > controls[-1]:
            break

    def encode(text: str) -> list[int]:
        try:
            return list(tokenizer.encode_ordinary(text))
        except ValueError as error:  # such as a million spaces in a row
            raise UsageError(f"{name} cannot read this text: {error}.") from None

    return Vocabulary(pieces, {pieces[id].decode(): id for id in controls}, encode)
