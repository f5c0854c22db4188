"""The kernels as PyTorch custom operators, `torch.ops.epic_kernels.*`. Triton is imported on their first call.

A differentiable kernel is a module with two functions, both on contiguous tensors:

    forward(inputs, heads) -> (outputs, saved)
    backward(output gradients, inputs, saved, heads) -> the gradients of the leading inputs

They allocate, and start kernels only through `launch`. With launches skipped they are their own fake versions.
"""

import importlib
from typing import Any

import torch
from torch import Tensor

from epic_kernels.launching import launching_on, launching_with


def _register(name: str, schema: str, module: str, function: str) -> torch.library.CustomOpDef:
    def run(*arguments: Any) -> Any:
        *lists, heads = arguments
        with launching_on(lists[0][0].device):
            dense = [[tensor.contiguous() for tensor in tensors] for tensors in lists]
            return getattr(importlib.import_module(f"epic_kernels.{module}"), function)(*dense, heads)

    def fake(*arguments: Any) -> Any:
        with launching_with(lambda *_: None):
            return run(*arguments)

    operator = torch.library.custom_op(f"epic_kernels::{name}", run, mutates_args=(), schema=schema)
    operator.register_fake(fake)
    return operator


def _differentiable(module: str, saves_outputs: bool = False) -> torch.library.CustomOpDef:
    name = module.replace(".", "_")
    forward = _register(name, "(Tensor[] inputs, int heads) -> (Tensor[], Tensor[])", module, "forward")
    schema = "(Tensor[] gradients, Tensor[] inputs, Tensor[] saved, int heads) -> Tensor[]"
    backward = _register(f"{name}_backward", schema, module, "backward")

    def keep(ctx: Any, inputs: tuple[list[Tensor], int], output: tuple[list[Tensor], list[Tensor]]) -> None:
        (tensors, ctx.heads), (outputs, saved) = inputs, output
        ctx.count, ctx.outputs = len(tensors), [(y.shape, y.dtype) for y in outputs]
        ctx.mark_non_differentiable(*saved)
        ctx.set_materialize_grads(False)  # or every saved tensor would get a gradient of zeros
        ctx.save_for_backward(*tensors, *(outputs if saves_outputs else ()), *saved)

    def differentiate(ctx: Any, dys: list[Tensor | None], _: Any) -> tuple[list[Tensor | None], None]:
        tensors = list(ctx.saved_tensors)
        filled = [
            tensors[0].new_zeros(shape, dtype=dtype) if dy is None else dy
            for dy, (shape, dtype) in zip(dys, ctx.outputs, strict=True)
        ]
        gradients = backward(filled, tensors[: ctx.count], tensors[ctx.count :], ctx.heads)
        return gradients + [None] * (ctx.count - len(gradients)), None

    forward.register_autograd(differentiate, setup_context=keep)
    return forward


embedding = _differentiable("embedding")
resident_pool_attention = _differentiable("resident.pool_attention")
resident_attention = _differentiable("resident.attention")
resident_mlp = _differentiable("resident.mlp")
wide_pool = _differentiable("wide.pool")
wide_attention = _differentiable("wide.attention", saves_outputs=True)
wide_pool_attention = _differentiable("wide.pool_attention")
wide_attention_block = _differentiable("wide.attention_block")
wide_mlp_block = _differentiable("wide.mlp_block")
wide_norm_mean = _differentiable("wide.norm_mean")


@torch.library.custom_op("epic_kernels::adamw", mutates_args=("weight", "working", "mean", "square"))
def adamw(
    weight: Tensor, working: Tensor | None, gradient: Tensor, mean: Tensor, square: Tensor, rates: Tensor, decay: bool
) -> None:
    from epic_kernels import optimiser

    with launching_on(weight.device):
        optimiser.update(weight, working, gradient, mean, square, rates, decay)
