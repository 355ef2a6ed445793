"""Real servers as the student of a local teacher. `.ci/servers` installs them."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from allspark_agents import Pair, Plan, UsageError, Writer
from allspark_agents.providers.doctor import examine
from allspark_agents.providers.remote.weights import describe_weights

pytestmark = pytest.mark.servers

INSTALLED = Path(__file__).resolve().parents[2] / ".cache" / "servers"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROBLEM = "Tell a long story about a lighthouse keeper who counts ships."
PLAN = Plan(first_chunk=12, chunk=12, max_reasoning=72, max_answer=6)


@contextlib.contextmanager
def serving(command, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, env=offline)
    try:
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 300
        while not healthy(url):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"{url}/v1"
    finally:
        server.terminate()
        server.wait()


def healthy(url):
    with contextlib.suppress(httpx.HTTPError):
        return httpx.get(f"{url}/health", trust_env=False).is_success


@pytest.fixture(scope="module")
def teacher():
    return Writer(SMOLLM, temperature=0)


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    command = [INSTALLED / "llama/bin/llama-server", "--model", INSTALLED / "smollm2.gguf"]
    command += ["--ctx-size", "2048", "--parallel", "2", "--threads", "1"]
    with serving(command, tmp_path_factory.mktemp("llama") / "log") as url:
        yield f"{url}#{SMOLLM}"


def read_over_ideal(trace, role):
    """The ideal is to read the prompt, the other's turns and what was inserted, each once."""
    last = max(at for at, turn in enumerate(trace.turns) if turn.writer == role)
    turns = trace.turns[: last + 1]
    ideal = len(trace.stage.prompt_ids[role]) + sum(len(turn.inserted) for turn in turns)
    ideal += sum(turn.shared_tokens for turn in turns if turn.writer != role)
    return trace.usage[role].uncached / ideal


def test_llama_server_continues_and_reads_each_token_once(teacher, llama_server):
    student = Writer(llama_server, temperature=0)
    assert student.model.samplers[0].offers.context == 1023
    gguf = str(INSTALLED / "smollm2.gguf")
    assert student.model.served == describe_weights(gguf, on_this_machine=True) != gguf

    trace = Pair(teacher, student, plan=PLAN).solve(PROBLEM, seed=0)

    assert [turn.writer for turn in trace.turns[:4]] == ["student", "teacher"] * 2
    ratios = {role: read_over_ideal(trace, role) for role in ("student", "teacher")}
    assert max(ratios.values()) <= 1.05
    streamed = Pair(teacher, student, plan=PLAN).solve(PROBLEM, seed=0, listener=lambda event: None)
    assert streamed.turns[0].text == trace.turns[0].text and streamed.usage["student"].cached


def test_llama_server_can_be_filled_to_the_context_that_we_offer(llama_server):
    plan = Plan(max_reasoning=2048, max_answer=8)
    trace = Pair(None, Writer(llama_server, temperature=0), plan=plan).solve(
        "Go on counting: " + " ".join(["one two three four"] * 240)
    )
    assert trace.stage.limits.lowered and trace.status == "done"


def test_llama_server_passes_the_doctor_and_shows_a_wrong_tokenizer(llama_server):
    found = {check.name: check.status for check in examine(llama_server).checks}
    assert [found[name] for name in ("continuation", "stop", "cache")] == ["ok"] * 3
    with pytest.raises(UsageError, match="does not use the tokenizer"):
        Writer(llama_server, tokenizer="openai-community/gpt2")


def test_transformers_serve_continues_as_the_same_model_does_here(tmp_path):
    command = [Path(sys.executable).with_name("transformers"), "serve", SMOLLM]
    local = Writer(SMOLLM, temperature=0, dtype="float32")
    plan = Plan(first_chunk=6, chunk=6, max_reasoning=18, max_answer=4, text_handoff=True)
    with serving([*command, "--device", "cpu", "--dtype", "float32"], tmp_path / "log") as url:
        pair = Pair(local, Writer(url, temperature=0), plan=plan)
        served = pair.solve(PROBLEM, seed=0)
        streamed = pair.solve(PROBLEM, seed=0, listener=lambda event: None)

    here = Pair(local, local, plan=plan).solve(PROBLEM, seed=0)
    assert len(served.turns) == 4
    assert served.reasoning == streamed.reasoning == here.reasoning
    assert served.answer == streamed.answer == here.answer
