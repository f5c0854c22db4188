"""The reference, on which every other check rests, against definitions that share no code with it."""

import pytest
import torch
from torch import nn

import epic_kernels as ops
from epic_kernels import reference
from epic_kernels.accuracy import solve
from epic_kernels.problems import Problems

make = Problems("cpu", torch.float64)


def test_partial_pooling_windows_average_what_they_have():
    pooled = ops.pool(torch.arange(7.0)[:, None])
    assert [x.flatten().tolist() for x in pooled[1:]] == [[0.5, 2.5, 4.5, 6], [1.5, 5]]


def test_a_token_is_its_patch_embedded_in_each_branch():
    t = make.pool_attention(2, 1, 7, 2, 3, 4, 1).tensors
    tokens = reference.embed(ops.pool(t["windows"]), ops.Embedding(*(t[name] for name in ops.Embedding._fields)))
    assert [x.shape[2] for x in tokens] == ops.token_counts(7, 3) == [3, 2, 1]
    patch = torch.cat([t["windows"][1, 0, 6], torch.zeros(4)]).double()  # the last at half rate: one step of three
    plain, gaussian = patch @ t["weight"][1, 1] + t["bias"][1, 1], patch @ t["frequency"][1, 1] + t["phase"][1, 1]
    torch.testing.assert_close(tokens[1][2:, 0, 1], torch.stack([plain, gaussian.cos()]) + t["position"][1])


@pytest.mark.parametrize("backend", ["sdpa", "matmul", "torch"])
def test_the_two_blocks_are_pytorchs_pre_norm_layer(backend):
    a, m = make.attention_block(2, 3, (5, 4), 12, 3).tensors, make.mlp_block(2, 3, (5, 4), 12, 7).tensors
    tokens = [a["tokens 0"], a["tokens 1"]]
    attended = ops.attention_block(
        tokens, ops.Attention(*(a[key] for key in ops.Attention._fields)), 3, backend=backend
    )
    found = ops.mlp_block(attended, ops.Mlp(*(m[key] for key in ops.Mlp._fields)))

    layer = nn.TransformerEncoderLayer(12, 3, 7, 0, "gelu", 1e-6, batch_first=True, norm_first=True).double()
    weights = {
        "self_attn.in_proj_weight": a["qkv"],
        "self_attn.out_proj.weight": a["out"].mT,
        "linear1.weight": m["up"],
        "linear1.bias": m["up_bias"],
        "linear2.weight": m["down"].mT,
        "linear2.bias": m["down_bias"],
        "norm1.weight": a["gain"],
        "norm1.bias": a["shift"],
        "norm2.weight": m["gain"],
        "norm2.bias": m["shift"],
    }
    for group, scale in [(0, 1), (1, 0)]:
        layer.load_state_dict({name: x[group, scale] for name, x in weights.items()}, strict=False)
        torch.testing.assert_close(found[scale][group], layer(tokens[scale][group]))


@pytest.mark.parametrize("steps", [16, 13])
def test_the_cpus_order_of_work_gives_the_definitions_outputs_and_gradients(steps):
    problem = make.pool_attention(2, 3, steps, 2, 2, 12, 3).map(torch.Tensor.double)
    torch.testing.assert_close(solve(problem, "torch"), solve(problem, "matmul"))
