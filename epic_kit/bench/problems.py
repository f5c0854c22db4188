"""A case's work, as problems for the operators."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor

from epic_kernels import token_counts
from epic_kernels.problems import Problem, Problems, Tensors
from epic_kit.bench.cases import Case
from epic_kit.models.transformer.network import Network
from epic_kit.models.transformer.tokens import channel_widths, encoder_shapes


def pool_attention(case: Case, make: Problems) -> Problem:
    """With patch tokens, the whole first attention layer. With channel tokens, pooling and the six attentions."""
    s = case.settings
    if s.tokens == "patch":
        sizes = s.batch, s.window, case.inputs, s.patch, s.width, s.heads, s.gaussian, s.scales
        return make.pool_attention(case.members, *sizes)
    sequences, widths = case.members * s.batch, channel_widths(s)
    pool = Problems(make.device, torch.float32).pool(sequences, s.window, case.inputs)
    attentions = [make.attention(sequences * widths.count(w), case.inputs, w, s.heads) for w in dict.fromkeys(widths)]
    data = {name: x.detach() for name, x in pool.tensors.items()}  # training does not differentiate the windows
    return _together("pool_attention", [replace(pool, tensors=data), *attentions])


def other_operators(case: Case, make: Problems) -> dict[str, Callable[[], Problem]]:
    """The remaining operators, at the shape of the case's widest encoder. None is allocated until it is called."""
    s = case.settings
    mixed = s.tokens == "channel"
    tokens = [case.inputs] if mixed else token_counts(s.window, s.patch, s.scales)
    width = max(width for _, width in encoder_shapes(s, case.inputs))
    return {
        "pool": lambda: make.pool(s.batch, s.window, case.inputs),
        "attention": lambda: make.attention(s.batch, tokens[0], width, s.heads),
        "attention_block": lambda: make.attention_block(case.members, s.batch, tokens, width, s.heads, mixed),
        "mlp_block": lambda: make.mlp_block(case.members, s.batch, tokens, width, s.mlp_width, mixed),
        "norm_mean": lambda: make.norm_mean(s.batch, tokens[0], width),
    }


def encoders(case: Case, make: Problems) -> Problem:
    """The network up to its head, whose ReLU would turn one rounding into a different gradient."""
    with torch.device("meta" if make.device.type == "meta" else "cpu"):
        body = network(case).body
    named = chain(body.named_parameters(), body.named_buffers())
    # Channel tokens take their Gaussian transform in float32.
    tensors = {
        name: x.detach()
        .to(make.device, make.dtype if x.requires_grad or case.settings.tokens == "patch" else x.dtype)
        .requires_grad_(x.requires_grad)
        for name, x in named
    }
    first = next(iter(tensors))

    def call(t: Tensors, backend: str) -> list[Tensor]:
        with torch.device("meta"):
            shell = network(case, backend).body
        weights = {name: x for name, x in t.items() if name != "windows"}
        return [torch.func.functional_call(shell, weights, (t["windows"], t[first].dtype))]

    return Problem("encoders", call, tensors | {"windows": windows(case, make)})


def network(case: Case, backend: str = "torch") -> Network:
    return Network(case.settings, case.inputs, case.outputs, range(case.members), backend)


def windows(case: Case, make: Problems) -> Tensor:
    s = case.settings
    return make.random(case.members, s.batch, s.window, case.inputs, dtype=torch.float32, fixed=True)


def _together(name: str, parts: Sequence[Problem]) -> Problem:
    names = [{key: f"{key} {place}" for key in part.tensors} for place, part in enumerate(parts)]

    def call(t: Tensors, backend: str) -> list[Tensor]:
        outputs: list[Tensor] = []
        for place in range(len(parts)):
            outputs += parts[place].call({key: t[full] for key, full in names[place].items()}, backend)
        return outputs

    tensors = {names[place][key]: x for place, part in enumerate(parts) for key, x in part.tensors.items()}
    return Problem(name, call, tensors)
