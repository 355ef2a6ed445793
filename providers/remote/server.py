"""Opens a server by its URL: asks what it is, what it serves and how much that holds."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from pydantic import ValidationError

from allspark_agents.errors import UsageError
from allspark_agents.model import Model, ModelOptions
from allspark_agents.providers.catalogue import Listing
from allspark_agents.providers.engine import locate
from allspark_agents.providers.failures import scrub, status_failure
from allspark_agents.providers.formats import ChatFormat, open_format
from allspark_agents.providers.remote.address import Address
from allspark_agents.providers.remote.dialects import DIALECTS
from allspark_agents.providers.remote.endpoint import endpoint
from allspark_agents.providers.remote.sampler import HttpSampler
from allspark_agents.providers.remote.vllm_server import VllmServerSampler
from allspark_agents.providers.remote.weights import describe_weights
from allspark_agents.records import Record
from allspark_agents.usage import FREE

_SECONDS = 30
_DIALECT_OF_OWNER = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}
# transformers serves one request at a time by default, and a queue would count as a time-out.
_MAX_REQUESTS = {"vllm": 1024, "sglang": 1024, "transformers": 4}
_SENTENCE = "Two writers share one chain of thought, and 17 ≤ 2048 tokens pass between them."


class _Card(Record):
    id: str
    owned_by: str | None = None
    root: str | None = None
    parent: str | None = None
    max_model_len: int | None = None
    status: Any = None

    @property
    def dialect(self) -> str:
        other = "transformers" if isinstance(self.status, dict) else "text"
        return _DIALECT_OF_OWNER.get(self.owned_by or "", other)


class _Cards(Record):
    data: list[_Card]


class _Slot(Record):
    n_ctx: int | None = None


class _LlamaProperties(Record):
    model_path: str | None = None
    total_slots: int | None = None
    default_generation_settings: _Slot = _Slot()


def open_server(address: Address, named: str, options: ModelOptions) -> Model:
    with _client(address) as client:
        cards = _cards(client, address)
        card = _choose(cards, named, address)
        base = cards.get(card.parent or "", card)
        source = options.tokenizer or _source(base, named)
        format = _format(source, options, address)
        dialect = DIALECTS[card.dialect]
        if dialect.takes_ids:
            _require_same_tokenizer(client, address, card.id, format, source)
        properties = _LlamaProperties()
        if dialect.name == "llama.cpp":
            found = _optional(client, "GET", address, "/props")
            properties = _LlamaProperties.model_validate(found)
    reported = base.max_model_len or properties.default_generation_settings.n_ctx
    context = reported or options.context or _native_context(source, address)
    limit = options.max_requests or properties.total_slots or _MAX_REQUESTS.get(dialect.name, 64)
    sampler = (VllmServerSampler if dialect.name == "vllm" else HttpSampler)(
        endpoint(address, limit),
        dialect,
        card.id,
        format,
        options,
        Listing(context=context, price=FREE if address.loopback else None),
    )
    paths = filter(None, dict.fromkeys([base.root, card.root, properties.model_path]))
    return Model(
        name=f"{address.url}#{named or card.id}",
        format=format,
        samplers=(sampler,),
        served="+".join(describe_weights(each, on_this_machine=address.loopback) for each in paths),
        base=f"{address.url}#{base.id}" if base is not card else None,
    )


@contextmanager
def _client(address: Address) -> Iterator[httpx.Client]:
    def hide_query(record: logging.LogRecord) -> bool:
        if address.query:
            record.msg, record.args = re.sub(r"\?\S+", "", record.getMessage()), ()
        return True

    log = logging.getLogger("httpx")
    log.addFilter(hide_query)
    try:
        with httpx.Client(
            headers=address.headers(), timeout=_SECONDS, trust_env=not address.loopback
        ) as client:
            yield client
    finally:
        log.removeFilter(hide_query)


def _cards(client: httpx.Client, address: Address) -> dict[str, _Card]:
    url = f"{address.url}/models"
    try:
        response = client.get(address.full_url(url))
        if response.is_success:
            return {card.id: card for card in _Cards.model_validate_json(response.content).data}
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        said = scrub(str(error), address.secrets())
        raise UsageError(f"Cannot reach {address.url}: {said}. Is the server running?") from None
    except ValidationError:
        raise UsageError(f"{url} is not a list of models. Is this the base of the API?") from None
    failure = status_failure(url, response.status_code, scrub(response.text, address.secrets()), {})
    needs_key = response.status_code in (401, 403) and not address.key_env
    advice = " Name the variable that holds its key with --api-key-env." if needs_key else ""
    raise UsageError(f"{failure}{advice}")


def _choose(cards: dict[str, _Card], named: str, address: Address) -> _Card:
    """Beside a server's only model, `#MODEL` says which hub model it is."""
    bases = [card for card in cards.values() if not card.parent]
    if named in cards:
        return cards[named]
    # A misspelt adapter must not fall back to the model under it.
    if len(bases) == 1 and (not named or (len(cards) == 1 and not _is_hub_id(bases[0].id))):
        return bases[0]
    served = scrub(", ".join(cards), ()) or "nothing"
    raise UsageError(f"{address.url} serves {served}. Name one of them after a #.")


def _is_hub_id(name: str) -> bool:
    return name.count("/") == 1 and name[0] not in "./~" and ".gguf" not in name.lower()


def _source(base: _Card, named: str) -> str:
    """The hub id or folder that has the model's tokenizer."""
    known = (base.root, base.id)
    usable = (name for name in known if name and (_is_hub_id(name) or os.path.isdir(name)))
    return next(usable, named or base.id)


def _format(source: str, options: ModelOptions, address: Address) -> ChatFormat:
    try:
        return open_format(source, options)
    except UsageError as error:
        if options.tokenizer:
            raise
        raise UsageError(
            f"{error} Say which hub model {address.url} serves, with #MODEL or --tokenizer."
        ) from None


def _optional(
    client: httpx.Client, method: str, address: Address, path: str, body: object = None
) -> dict[str, Any]:
    """A route beside /v1, which a gateway may not pass on."""
    with suppress(httpx.HTTPError, ValueError):
        url = address.full_url(address.url.removesuffix("/v1") + path)
        response = client.request(method, url, json=body)
        if isinstance(found := response.raise_for_status().json(), dict):
            return found
    return {}


def _require_same_tokenizer(
    client: httpx.Client, address: Address, model: str, format: ChatFormat, source: str
) -> None:
    """A server counts any ids as the right number, whatever they mean to it."""
    body = {"model": model, "prompt": _SENTENCE, "content": _SENTENCE, "add_special_tokens": False}
    theirs = _optional(client, "POST", address, "/tokenize", body).get("tokens")
    ours = format.codec.encode(_SENTENCE)[2:]  # some put a space before the first word
    if isinstance(theirs, list) and theirs[-len(ours) :] != ours:
        raise UsageError(
            f"{address.url} does not use the tokenizer of {source}. Name its own with --tokenizer."
        )


def _native_context(source: str, address: Address) -> int:
    with suppress(UsageError):
        if context := locate(source).context:
            return context
    raise UsageError(f"{address.url} does not say how long its context is. Give --context.")
