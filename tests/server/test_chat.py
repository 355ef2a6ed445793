import httpx
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allspark_agents import Pair, Plan, Price, ProviderError, UsageError
from allspark_agents.cli.main import main
from allspark_agents.events import Text
from allspark_agents.server import exchange, listening, serve
from allspark_agents.server.replies import Pieces
from support.scripted import ScriptedFormat, prefixes, requests, scripted
from support.serving import served
from support.staged import Staged

ASK = {"model": "allspark", "messages": [{"role": "user", "content": "6 x 7?"}]}


def student(prefix, request):
    if "</think>" in prefix:
        return "\n\nIt is 42. Truly.\n<|end|>"
    return "Hm, " * (99 if "long" in prefix else 1)


def teacher(prefix, request):
    if "fail" in prefix:
        return ProviderError("The host is down.")
    return "and " * 99 if "long" in prefix else "42.</think>"


def make_pair(max_cost=None, **sampler):
    plan = Plan(first_chunk=8, chunk=8, max_reasoning=80, max_answer=40)
    writers = scripted(teacher), scripted(student, context=500, **sampler)
    return Pair(*writers, plan=plan, max_cost=max_cost)


@pytest.fixture(scope="module")
def pair():
    return make_pair()


@pytest.fixture(scope="module")
def url(pair):
    with served(pair) as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    return connect(url)


@pytest.fixture(scope="module")
def http(url):
    with httpx.Client(base_url=url) as http:
        yield http


def connect(url, key="none"):
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0)


def ask(client, problem="6 x 7?", **parameters):
    messages = [{"role": "user", "content": problem}]
    return client.chat.completions.create(**ASK | {"messages": messages} | parameters)


def both_ways(client, problem="6 x 7?", **parameters):
    """The reply, checked to be the same when it is streamed."""
    whole = ask(client, problem, **parameters)
    options = {"include_usage": True}
    *chunks, last = ask(client, problem, **parameters, stream=True, stream_options=options)
    deltas = [chunk.choices[0].delta.model_dump() for chunk in chunks]
    choice = whole.choices[0]
    for field in ("content", "reasoning_content"):
        assert "".join(delta.get(field) or "" for delta in deltas) == getattr(choice.message, field)
    assert deltas[0]["role"] == "assistant"
    assert chunks[-1].choices[0].finish_reason == choice.finish_reason
    assert (last.choices, last.usage) == ([], whole.usage)
    return choice, whole.usage


def test_a_reply_has_reasoning_answer_and_usage(client):
    choice, usage = both_ways(client)

    assert choice.message.reasoning_content == "Hm, 42."
    assert (choice.message.content, choice.finish_reason) == ("It is 42. Truly.", "stop")
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (9, 28, 37)
    assert usage.completion_tokens_details.reasoning_tokens == 8


def test_the_one_model_is_listed_and_no_other_can_be_chosen(client):
    assert [model.id for model in client.models.list()] == ["allspark"]
    assert client.models.retrieve("allspark").id == "allspark"
    assert ask(client, model="runs/another").model == "allspark"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("runs/another")


@settings(max_examples=25)
@given(st.integers(1, 130), st.sampled_from(["6 x 7?", "long"]))
def test_max_tokens_counts_reasoning_and_answer(client, limit, problem):
    choice, usage = both_ways(client, problem, max_tokens=limit)

    finished = usage.completion_tokens - usage.completion_tokens_details.reasoning_tokens == 20
    assert usage.completion_tokens <= limit
    assert choice.finish_reason == ("stop" if finished else "length")
    assert finished or usage.completion_tokens == limit


@pytest.mark.parametrize(
    ("parameters", "reasoning"),
    [
        ({}, 80),
        ({"reasoning_effort": "low"}, 20),
        ({"reasoning_effort": "minimal"}, 8),
        ({"reasoning_effort": 0.75}, 60),
        ({"reasoning_effort": "low", "max_completion_tokens": 60}, 20),
        ({"max_completion_tokens": 60}, 30),
    ],
)
def test_effort_and_the_limit_set_the_reasoning(client, parameters, reasoning):
    assert len(ask(client, "long", **parameters).choices[0].message.reasoning_content) == reasoning


def test_stop_ends_the_answer_and_not_the_reasoning(client):
    choice, _ = both_ways(client, stop=["42.", ""])

    assert (choice.message.reasoning_content, choice.message.content) == ("Hm, 42.", "It is")
    assert choice.finish_reason == "stop"


@pytest.fixture(scope="module")
def cued():
    def script(prefix, _):
        return " 42.<|end|>" if prefix.endswith("answer is") else "Hm.<|end|>"

    with served(Pair(None, scripted(script, format=ScriptedFormat(emulated=True)))) as url:
        yield connect(url)


@pytest.mark.parametrize(
    ("stop", "content"),
    [("answer", "The"), ("is 4", "The answer"), ("The", ""), (".!", "The answer is 42.")],
)
def test_stop_is_found_in_and_across_an_inserted_cue(cued, stop, content):
    choice, _ = both_ways(cued, stop=stop)

    assert (choice.message.content, choice.finish_reason) == (content, "stop")


@pytest.mark.parametrize("limit", [1, 15, 16, 17, 20, 40])
def test_an_inserted_cue_counts_as_tokens(cued, limit):
    choice, usage = both_ways(cued, max_tokens=limit)

    shown = choice.message.reasoning_content + choice.message.content  # a token is a byte here
    assert 0 < len(shown) <= usage.completion_tokens <= limit


def test_sampling_and_seed_reach_both_writers_for_that_request_only(client, pair):
    ask(client, temperature=0.25, top_p=0.5, seed=7)
    first = [requests(writer)[-1] for writer in pair.writers.values()]
    ask(client, seed=7)
    second = [requests(writer)[-1] for writer in pair.writers.values()]

    assert [(r.sampling.temperature, r.sampling.top_p) for r in first] == [(0.25, 0.5)] * 2
    assert [r.sampling.temperature for r in second] == [1, 1]
    assert [r.seed for r in first] == [r.seed for r in second]


def test_a_conversation_goes_on_without_its_earlier_reasoning(client, pair):
    earlier = ask(client).choices[0].message.model_dump()
    parts = [{"type": "text", "text": "And"}, {"type": "text", "text": "8?"}]
    system = {"role": "developer", "content": "Be brief."}

    ask(client, messages=[system, *ASK["messages"], earlier, {"role": "user", "content": parts}])

    assert prefixes(pair.teacher)[-1] == (
        "<|user|>Be brief.\n6 x 7?\nIt is 42. Truly.\nAnd\n8?<|end|><think>Hm, "
    )


def test_defaults_that_ask_for_nothing_are_accepted(client):
    reply = ask(client, n=1, tools=[], logprobs=False, presence_penalty=0.0, user="u", stop=None)

    assert reply.choices[0].message.content == "It is 42. Truly."


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("changes", "param", "cause"),
    [
        ({"tools": [{"type": "function"}]}, "tools", "cannot honour"),
        ({"n": 2}, "n", "cannot honour"),
        ({"response_format": {"type": "json_object"}}, "response_format", "cannot honour"),
        ({"api_base": "elsewhere"}, "api_base", "cannot honour"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages", "only text"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "messages", "tools"),
        ({"messages": [{"role": "tool", "content": "1"}]}, "messages", "role"),
        ({"messages": []}, None, "empty"),
        ({"messages": [{"role": "user", "content": "x" * 500}]}, "messages", "too long"),
        ({"max_tokens": 0}, "max_tokens", "greater than"),
        ({"temperature": "hot"}, "temperature", "number"),
        ({"reasoning_effort": "most"}, "reasoning_effort", "low, medium or high"),
        ({"stop": ["x"] * 17}, "stop", "at most 16"),
    ],
)
def test_what_cannot_be_honoured_is_a_400(http, changes, param, cause, stream):
    response = http.post("/chat/completions", json=ASK | changes | {"stream": stream})

    error = response.json()["error"]
    assert response.status_code == 400
    assert (error["type"], error["param"]) == ("invalid_request_error", param)
    assert cause in error["message"]


LARGE = b" " * (exchange.MAX_BODY_BYTES + 1)


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"", 400), (b"[]", 400), (b"\xff", 400), (b"[" * 9999, 400), (LARGE, 413), ([LARGE], 413)],
    ids=["empty", "list", "bytes", "nested", "large", "large in chunks"],
)
def test_a_bad_body_is_refused(http, body, status):
    headers = {"content-type": "application/json"}

    response = http.post("/chat/completions", content=body, headers=headers)

    assert (response.status_code, list(response.json())) == (status, ["error"])


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "rebound.invalid"}, 403),
        ({"host": "localhost.invalid:80"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "LOCALHOST"}, 200),
    ],
)
def test_a_web_page_cannot_call(http, headers, status):
    response = http.post("/chat/completions", json=ASK, headers=headers)

    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_other_routes_are_errors_in_the_same_shape(http, url):
    for response in (http.get(url.replace("/v1", "/docs")), http.get("/chat/completions")):
        assert "POST /v1/chat/completions" in response.json()["error"]["message"]


def test_a_key_is_checked():
    with served(make_pair(), api_key="secret") as url:
        assert ask(connect(url, "secret")).choices[0].finish_reason == "stop"
        for call in (ask, lambda client: client.models.list()):
            with pytest.raises(openai.AuthenticationError):
                call(connect(url, "wrong"))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "a-name"])
def test_another_address_is_refused_without_a_key(monkeypatch, host):
    monkeypatch.delattr(listening.socket, "create_server")

    with pytest.raises(UsageError, match=r"needs an API key|IP address"):
        serve(make_pair(), host=host)


def test_the_command_says_when_its_port_is_taken(monkeypatch, capsys, pair, url):
    monkeypatch.setattr("allspark_agents.api.open_model", lambda *_: pair.student.model)

    assert main(["serve", "--port", str(httpx.URL(url).port)]) == 2
    assert "Cannot listen" in capsys.readouterr().err


def test_a_cap_with_no_price_stops_the_server_from_starting():
    with pytest.raises(UsageError, match="needs a price"):
        serve(make_pair(max_cost=1, price=None), port=0)


def test_a_context_that_holds_no_prompt_stops_the_server_from_starting(monkeypatch):
    monkeypatch.setattr(listening.HttpServer, "run", lambda *_: None)

    with pytest.raises(UsageError, match="too long"):
        serve(Pair(None, scripted([], context=3)), port=0)


def test_a_providers_failure_is_an_error_and_never_a_short_reply(client):
    with pytest.raises(openai.InternalServerError, match="The host is down"):
        ask(client, "fail")
    with pytest.raises(openai.APIError, match="The host is down"):
        list(ask(client, "fail", stream=True))


def test_one_cap_covers_every_request():
    capped = make_pair(max_cost=60, price=Price(prefill=0, cached=0, sample=1e6))

    with served(capped) as url:
        ask(connect(url), temperature=0)
        with pytest.raises(openai.RateLimitError, match="Stopped at the cap"):
            ask(connect(url), temperature=0)

    assert capped.ledger.spent == 28


def test_any_solver_is_served():
    with served(Staged()) as url:
        choice, _ = both_ways(connect(url), seed=1)
        with pytest.raises(openai.BadRequestError, match="temperature"):
            ask(connect(url), temperature=0)

    assert (choice.message.reasoning_content, choice.message.content) == ("42\n\nYes.\n\n", "42")


@given(st.lists(st.text("a \n", max_size=4)))
def test_streamed_content_is_the_trimmed_answer(texts):
    pieces = Pieces(frozenset())

    events = [Text("solve", "student", "answer", text, "", 0) for text in texts]

    assert "".join(text for e in events for _, text in pieces.of(e)) == "".join(texts).strip()
