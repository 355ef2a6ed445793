"""Both vLLM routes against vLLM's own classes. Only the engine's GPU work is replaced."""

import asyncio
import inspect
import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from aiohttp import web
from vllm import CompletionOutput, RequestOutput, SamplingParams, envs
from vllm.entrypoints.openai.completion.protocol import CompletionRequest, CompletionResponse
from vllm.entrypoints.serve.lora.protocol import LoadLoRAAdapterRequest, UnloadLoRAAdapterRequest
from vllm.logprobs import Logprob
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

from allspark_agents import Pair, Plan, UsageError, Writer
from allspark_agents.runtime import run
from allspark_agents.sampler import Request, Sampling
from support import tiny_models
from support.standin import QWEN

REQUEST = Request(
    (5, 6, 7), 3, Sampling(temperature=0.7), 11, frozenset({9}), ("\n\n",), logprobs=2
)
# A model's generation_config.json fills in whatever a request leaves out.
MODEL_DEFAULTS = {"top_k": 20, "top_p": 0.8, "min_p": 0.1, "repetition_penalty": 1.1}


def assert_means_our_request(settings):
    assert (settings.max_tokens, settings.seed, settings.logprobs) == (3, 11, 2)
    assert (settings.temperature, settings.top_p, settings.top_k) == (0.7, 1, 0)
    assert (settings.min_p, settings.repetition_penalty) == (0, 1)
    assert (list(settings.stop), list(settings.stop_token_ids)) == (["\n\n"], [9])
    assert settings.include_stop_str_in_output and not settings.skip_special_tokens


def test_the_server_route_sends_what_vllm_reads_and_reads_what_it_sends(stand_in):
    exchanges = []

    @web.middleware
    async def note(request, handler):
        response = await handler(request)
        if request.body_exists:
            exchanges.append((request.path, await request.json(), getattr(response, "body", None)))
        return response

    host = stand_in([QWEN], prepare=lambda host: host.app.middlewares.append(note))
    sampler = Writer(host.name(QWEN)).model.samplers[0]
    run(sampler.load_version("1", "/adapters/1"))
    run(sampler.sample(REQUEST))
    run(sampler.sample(REQUEST, lambda ids: None))
    run(sampler.drop_version("1"))

    classes = {
        "/v1/completions": CompletionRequest,
        "/v1/load_lora_adapter": LoadLoRAAdapterRequest,
        "/v1/unload_lora_adapter": UnloadLoRAAdapterRequest,
    }
    for path, body, _ in exchanges[1:]:
        assert set(body) <= set(classes[path].model_fields)  # vLLM ignores unknown fields
        classes[path].model_validate(body)
    for _, body, _ in exchanges[-3:-1]:
        parsed = CompletionRequest.model_validate(body)
        assert parsed.prompt == [5, 6, 7]
        assert_means_our_request(parsed.to_sampling_params(parsed.max_tokens, MODEL_DEFAULTS))
    # The stand-in's reply, and so what we read, has only fields that vLLM's has.
    choice = CompletionResponse.model_validate_json(exchanges[-3][2]).choices[0]
    assert not choice.model_extra and not choice.logprobs.model_extra and choice.token_ids


@pytest.fixture
def engines(monkeypatch):
    """Each engine started: a mock that takes only the real class's methods and signatures."""
    started = []

    def start(arguments):
        llm = mock.create_autospec(AsyncLLM, instance=True)
        llm.arguments, llm.errored, llm.open = arguments, False, 0
        llm.generate.side_effect = lambda *given, **named: generate(llm, *given, **named)
        started.append(llm)
        return llm

    async def generate(llm, prompt, settings, request_id, lora_request):
        assert isinstance(settings, SamplingParams)
        assert prompt["type"] == "token"  # a raw prompt is deprecated
        assert not lora_request or Path(lora_request.lora_path, "adapter_config.json").is_file()
        ids = [97] * settings.max_tokens
        row = {97: Logprob(-3.0, 3), 98: Logprob(-1.0, 1), 99: Logprob(-2.0, 2)}
        parts = [[id] for id in ids] if settings.output_kind == RequestOutputKind.DELTA else [ids]
        llm.open += 1
        try:
            for at, part in enumerate(parts, 1):
                await asyncio.sleep(0.001)
                rows = None if settings.logprobs is None else [row] * len(part)
                reason = "length" if at == len(parts) else None
                output = CompletionOutput(0, "", part, None, rows, finish_reason=reason)
                yield RequestOutput(
                    request_id, None, None, None, [output], bool(reason), num_cached_tokens=2
                )
        finally:
            llm.open -= 1

    inspect.signature(AsyncLLM.from_engine_args).bind("arguments")
    monkeypatch.setattr(AsyncLLM, "from_engine_args", start)
    monkeypatch.setattr(type(current_platform), "get_device_total_memory", lambda *_: 80 * 2**30)
    return started


def test_the_in_process_route_builds_vllms_own_parameters(engines, tmp_path):
    writer = Writer(f"vllm:{tiny_models.qwen3(tmp_path)}", device="cuda:2", tensor_parallel=2)
    assert not engines

    completion = run(writer.model.samplers[0].sample(REQUEST))

    assert_means_our_request(engines[0].generate.call_args.args[1])
    assert engines[0].arguments.device_ids == [2, 3]
    assert engines[0].arguments.tensor_parallel_size == 2
    assert (completion.ids, completion.logprobs) == ((97,) * 3, (-3.0,) * 3)
    assert completion.head.ids.tolist() == [[98, 99]] * 3
    assert (completion.counts.uncached, completion.counts.cached) == (1, 2)
    with pytest.raises(UsageError, match="cuda or cuda:N"):
        Writer(writer.model.name, device="cpu")


def test_one_base_shares_an_engine_and_two_share_the_gpu(engines, tmp_path):
    base, other = (
        tiny_models.qwen3(tmp_path / "base"),
        tiny_models.qwen3(tmp_path / "other", seed=1),
    )
    adapter = tiny_models.lora(base, tmp_path / "adapter")
    teacher, student, third = (Writer(f"vllm:{each}") for each in (adapter, base, other))
    plan = Plan(first_chunk=2, chunk=2, max_reasoning=4, max_answer=2)

    Pair(teacher, student, plan=plan).solve("Why?")
    used = [call.kwargs["lora_request"] for call in engines[0].generate.call_args_list]
    assert len(engines) == 1 and [bool(each) for each in used] == [False, True, False]

    Pair(None, third, plan=plan).solve("Why?")
    shares = [engine.arguments.gpu_memory_utilization for engine in engines]
    assert shares == pytest.approx([0.45, 0.45])


def test_each_version_is_a_new_adapter_and_cancelling_aborts(engines, tmp_path):
    base = tiny_models.qwen3(tmp_path / "base")
    adapter = tiny_models.lora(base, tmp_path / "adapter")
    sampler = Writer(f"vllm:{base}", device="cuda:5").model.samplers[0]
    run(sampler.load())
    for _ in range(2):
        run(sampler.load_version("teacher", str(adapter)))
        run(sampler.sample(Request((5,), 1, Sampling(), 0, version="teacher")))

    assert [engine.arguments.enable_lora for engine in engines] == [False, True]
    engines[0].shutdown.assert_called_once()
    old, new = (call.kwargs["lora_request"] for call in engines[1].generate.call_args_list)
    assert old.lora_name != new.lora_name and old.lora_path != new.lora_path
    engines[1].remove_lora.assert_awaited_once_with(old.lora_int_id)

    async def cancel_midway():
        begun = asyncio.Event()
        long = Request((5,), 100_000, Sampling(), 0)
        task = asyncio.create_task(sampler.sample(long, lambda ids: begun.set()))
        await begun.wait()
        task.cancel()
        await asyncio.wait([task])

    run(cancel_midway())
    assert engines[1].open == 0


def test_more_handoff_strings_than_vllm_takes_are_left_to_the_caller(engines, tmp_path):
    sampler = Writer(f"vllm:{tiny_models.qwen3(tmp_path)}", device="cuda:6").model.samplers[0]
    run(sampler.sample(replace(REQUEST, stop_strings=tuple("abcdef"))))
    assert engines[0].generate.call_args.args[1].stop == list("abcd")


def test_the_engine_has_room_for_an_adapters_largest_rank(engines, tmp_path):
    adapter = Path(tiny_models.lora(tiny_models.qwen3(tmp_path / "base"), tmp_path / "adapter"))
    config = adapter / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rank_pattern": {"q_proj": 48}}))
    run(Writer(f"vllm:{adapter}", device="cuda:7").model.samplers[0].load())
    assert engines[0].arguments.max_lora_rank == 64


def test_a_learner_on_the_same_gpu_keeps_an_equal_part(engines, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.memory_allocated", lambda device: 8 * 2**30)
    run(Writer(f"vllm:{tiny_models.qwen3(tmp_path)}", device="cuda:8").model.samplers[0].load())
    assert engines[0].arguments.gpu_memory_utilization == pytest.approx(0.4, abs=0.001)


def test_vllm_is_told_to_keep_its_log_off_standard_output(tmp_path, monkeypatch):
    monkeypatch.delenv("VLLM_LOGGING_STREAM", raising=False)
    assert envs.VLLM_LOGGING_STREAM == "ext://sys.stdout"
    Writer(f"vllm:{tiny_models.qwen3(tmp_path)}", device="cuda:9")
    assert envs.VLLM_LOGGING_STREAM == "ext://sys.stderr"
