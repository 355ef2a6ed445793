"""Tinker's training endpoints for the stand-in. It refuses any datum that is out of line.

Its model is one bias a token, added to the log-probability that the stand-in's sampler reports.
"""

import math
from collections import Counter

import numpy as np
from aiohttp import web
from tinker.proto import tinker_public_pb2 as proto

SAMPLED_LOGPROB = math.log(1 - 1 / math.e)


class TinkerTraining:
    def __init__(self, host):
        self.saved = {}
        """Each tinker:// path's biases."""
        self.lifetimes = {}
        """Each path's seconds to live, or None."""
        self.passes = []
        """(loss, forward only, data)."""
        self.steps = []
        self.loads = []
        self._host = host
        self._models = {}
        for name in ("create_model", "load_weights", "optim_step", "get_info"):
            self._route(name, getattr(self, f"_{name}"))
        self._route("save_weights", lambda body: self._save(body, "weights"))
        self._route("save_weights_for_sampler", lambda body: self._save(body, "sampler_weights"))
        host.app.router.add_post("/api/v1/forward_backward", self._forward_backward)
        host.app.router.add_put("/api/v1/training_runs/{run}/checkpoints/{id:.+}/ttl", self._expire)

    async def _expire(self, request):
        path = "tinker://{run}/{id}".format_map(request.match_info)
        assert path in self.saved
        self.lifetimes[path] = (await request.json())["ttl_seconds"]
        return web.json_response({})

    def _route(self, name, answer):
        async def handle(request):
            result = answer(await request.json())
            promised = name != "get_info"
            return web.json_response(self._host.tinker.future(result) if promised else result)

        self._host.app.router.add_post(f"/api/v1/{name}", handle)

    def _start(self, body, base, biases):
        id = f"{body['session_id']}:train:{body['model_seq_id']}"
        self._models[id] = {"base": base, "biases": Counter(biases), "gradient": Counter()}
        return {"model_id": id}

    def _create_model(self, body):
        self.rank = body["lora_config"]["rank"]
        return self._start(body, body["base_model"], {})

    def _load_weights(self, body):
        path = body["path"]
        self.loads.append((path, body["optimizer"]))
        return self._start(body, self._host.tinker.checkpoints[path], self.saved[path])

    def _get_info(self, body):
        base = self._models[body["model_id"]]["base"]
        return {"model_id": body["model_id"], "model_data": {"model_name": base}}

    def _save(self, body, kind):
        model = self._models[body["model_id"]]
        path = f"tinker://{body['model_id']}/{kind}/{body['path']}"
        assert path not in self.saved
        self.saved[path] = dict(model["biases"])
        self.lifetimes[path] = body.get("ttl_seconds")
        self._host.tinker.checkpoints[path] = model["base"]
        return {"path": path}

    def _optim_step(self, body):
        model = self._models[body["model_id"]]
        settings = body.get("optim_params") or body["adam_params"]
        self.steps.append(settings)
        for token, slope in model["gradient"].items():
            model["biases"][token] -= settings["learning_rate"] * np.sign(slope)
        model["gradient"].clear()
        return {"metrics": {}}

    async def _forward_backward(self, request):
        asked = proto.ForwardBackwardRequest.FromString(await request.read())
        model = self._models[asked.model_id]
        data = [_decoded(datum) for datum in asked.data]
        self.passes.append((asked.loss_fn, asked.forward_only, data))
        output = proto.ForwardBackwardOutput(loss_fn_output_type="ArrayRecord")
        for datum in data:
            if fault := self._misalignment(datum):
                raise web.HTTPBadRequest(text=fault)
            targets = datum["target_tokens"]
            logprobs = SAMPLED_LOGPROB + np.vectorize(model["biases"].__getitem__, "f")(targets)
            if asked.loss_fn == "importance_sampling":
                terms = slopes = -datum["advantages"] * np.exp(logprobs - datum["logprobs"])
            else:
                terms, slopes = -datum["weights"] * logprobs, -datum["weights"]
            output.metrics["loss:sum"] += terms.sum()
            for token, slope in zip(targets.flat, slopes.flat, strict=True):
                model["gradient"][int(token)] += 0 if asked.forward_only else slope
            _encode(output.loss_fn_outputs.add(num_datums=1).fields["logprobs"], logprobs)
        return web.json_response(self._host.tinker.future(output.SerializeToString()))

    def _misalignment(self, datum):
        inputs, targets = datum["inputs"], datum["target_tokens"]
        if any(len(column) != len(inputs) for column in datum.values()):
            return "The columns differ in length."
        ids = [inputs[0], *targets.reshape(len(inputs), -1)[:, 0].tolist()]
        if ids[:-1] != inputs:
            return "The targets are not the inputs shifted by one."
        if "advantages" not in datum:
            return None
        sampled = {}
        for asked, reply in self._host.served:
            whole = [*asked.ids, *reply.ids]
            if asked.model.startswith("tinker://") and ids[: len(whole)] == whole:
                sampled |= dict(enumerate(reply.logprobs, len(asked.ids) - 1))
        trained = np.flatnonzero(datum["advantages"]).tolist()
        if not set(trained) <= sampled.keys():
            return "A token that the adapter did not sample there has an advantage."
        if not np.allclose(datum["logprobs"][trained], [sampled[at] for at in trained]):
            return "The log-probabilities are not the sampler's."
        return None


def _decoded(datum):
    tokens = b"".join(chunk.encoded_text.tokens for chunk in datum.model_input)
    columns = {name: _array(tensor) for name, tensor in datum.loss_fn_inputs.items()}
    return columns | {"inputs": np.frombuffer(tokens, np.int32).tolist()}


def _array(tensor):
    kind = np.int64 if tensor.dtype == proto.DTYPE_INT64 else np.float32
    if not tensor.HasField("sparse_csr"):
        return np.frombuffer(tensor.dense, kind).reshape(tuple(tensor.shape) or -1)
    sparse, dense = tensor.sparse_csr, np.zeros(tuple(tensor.shape), kind)
    counts = np.diff(np.frombuffer(sparse.crow_indices, np.int64))
    rows, columns = (
        np.repeat(range(len(dense)), counts),
        np.frombuffer(sparse.col_indices, np.int64),
    )
    dense[rows, columns] = np.frombuffer(sparse.values, kind)
    return dense


def _encode(field, logprobs):
    field.dtype = proto.DTYPE_FLOAT32
    field.data = logprobs.astype(np.float32).tobytes()
    field.offsets = np.array([0, len(field.data)], np.int64).tobytes()
    field.trailing_shape.extend(logprobs.shape[1:])
