"""On a CPU, layers that never change use the engine's packed products, forwards and backwards."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from allspark_agents.providers.engine.hardware import total_memory
from allspark_agents.providers.engine.products import Product, product

_LARGEST_SHARE = 1 / 4
"""Of the machine's memory, for the two further copies of each weight."""


def pack_frozen_layers(model: nn.Module) -> None:
    frozen = [
        layer
        for layer in model.modules()
        if type(layer) is nn.Linear
        and all(each.is_cpu and not each.requires_grad for each in layer.parameters())
    ]
    size = sum(layer.weight.nbytes for layer in frozen)
    if 2 * size <= _LARGEST_SHARE * total_memory(torch.device("cpu")):
        for layer in frozen:
            layer.forward = _packed_forward(layer)  # type: ignore[method-assign,assignment]


def _packed_forward(layer: nn.Linear) -> Callable[[Tensor], Tensor]:
    weight = layer.weight
    products = product(weight, layer.bias), product(weight.T)
    return lambda x: _Frozen.apply(x.to(weight.dtype), *products)  # type: ignore[no-untyped-call]


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, forwards: Product, backwards: Product) -> Tensor:
        ctx.backwards = backwards
        return forwards(x).detach()  # autograd forbids adding to a view that is made here

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return ctx.backwards(gradients[0].contiguous()), None, None
