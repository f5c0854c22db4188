"""Time the default Transformer's training on one core, beside the same network in plain PyTorch.

    python tests/benchmarks/training_on_cpu.py [--inputs 27]

The plain network is made of `nn.TransformerEncoderLayer`s and trains its members one after another, with fused AdamW.
It is timed eagerly and compiled, in float32 and in bfloat16. Compiling is timed apart, and needs a C++ compiler.
"""

import argparse
import time
from itertools import product

import torch
from torch import nn

from epic_kernels.modules import sinusoids
from epic_kit import Settings
from epic_kit.models.transformer.network import Network
from epic_kit.models.transformer.step import Stepper

SETTINGS, OUTPUTS = Settings(), 4


class Branch(nn.Module):
    def __init__(self, inputs, scale, gaussian):
        super().__init__()
        self.pool, self.gaussian, width = 2**scale, gaussian, SETTINGS.width
        self.embed = nn.Linear(SETTINGS.patch * inputs, width).requires_grad_(not gaussian)
        self.register_buffer("position", sinusoids(SETTINGS.window // self.pool // SETTINGS.patch, width))
        shape = width, SETTINGS.heads, SETTINGS.mlp_width, 0.0, "gelu"
        layers = [nn.TransformerEncoderLayer(*shape, batch_first=True, norm_first=True) for _ in range(SETTINGS.layers)]
        self.encoder = nn.Sequential(*layers, nn.LayerNorm(width))

    def forward(self, pooled):
        tokens = self.embed(pooled.reshape(len(pooled), -1, self.embed.in_features))
        return self.encoder((tokens.cos() if self.gaussian else tokens) + self.position).mean(1)


class Plain(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.branches = nn.ModuleList(Branch(inputs, *each) for each in product(range(SETTINGS.scales), (False, True)))
        features, hidden = len(self.branches) * SETTINGS.width, SETTINGS.head_width
        self.head = nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, OUTPUTS))

    def forward(self, windows):
        pooled = {1: windows} | {size: windows.unflatten(1, (-1, size)).mean(2) for size in (2, 4)}
        return self.head(torch.cat([branch(pooled[branch.pool]) for branch in self.branches], 1))


def ours(windows, targets):
    network = Network(SETTINGS, windows.shape[-1], OUTPUTS, range(len(windows)))
    stepper = Stepper(network, SETTINGS.model_copy(update={"steps": 10**6}), lambda _: (windows, targets))
    return lambda: stepper.step(torch.zeros(1))


def plain(windows, targets, compiled, dtype):
    """One network takes every member's turn, which spares it their cache misses."""
    network = Plain(windows.shape[-1])
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    forward = torch.compile(network) if compiled else network

    def step():
        for own, wanted in zip(windows, targets, strict=True):
            with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
                loss = nn.functional.mse_loss(forward(own).float(), wanted)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    return step


def seconds(step, count):
    started = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - started) / count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--inputs", type=int, default=7, help="7 for skin conductance alone, 27 for eight sensors")
    torch.set_num_threads(1)
    members = SETTINGS.members, SETTINGS.batch
    batch = torch.randn(*members, SETTINGS.window, parser.parse_args().inputs), torch.randn(*members, OUTPUTS)
    steps = {"epic-kit": ours(*batch)}
    for compiled, dtype in product((False, True), ("float32", "bfloat16")):
        steps[f"{'compiled' if compiled else 'eager'} {dtype}"] = plain(*batch, compiled, dtype)
    best = {}
    for name, step in steps.items():
        first, best[name] = seconds(step, 1), min(seconds(step, 20) for _ in range(5))
        ratio = best[name] / best["epic-kit"]
        print(f"{name}: {1000 * best[name]:.1f} ms a step, {ratio:.1f} times epic-kit's; the first took {first:.1f} s")
