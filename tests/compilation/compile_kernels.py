"""Compile every kernel for one GPU, without having it, and print a JSON line of resources for each.

    python tests/compilation/compile_kernels.py 90 default largest middle presets odd

The operators run on CPU tensors with each launch turned into a compilation, so Triton specialises the very arguments
that a GPU would get. It needs a process without TRITON_INTERPRET.
"""

import json
import re
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from epic_kernels import accuracy, launching, machine_code, regimes, token_counts
from epic_kernels.problems import Problems
from epic_kit.bench import problems
from epic_kit.bench.cases import CASES

make = Problems("cpu", torch.bfloat16)


def solve(*each):
    for problem in each:
        accuracy.solve(problem, "triton")


def attend(*sizes):
    """Forward only: the backward kernel is the first layer's."""
    problem = make.attention_block(1, 32, *sizes)
    problem.call(problem.tensors, "triton")


def resident(steps, inputs, width, heads, hidden):
    tokens = token_counts(steps, 4)
    solve(make.pool_attention(1, 32, steps, inputs, 4, width, heads), make.mlp_block(1, 32, tokens, width, hidden))
    attend(tokens, width, heads)


def default():
    """The default network, as it trains on all eight sensors."""
    solve(problems.encoders(CASES["default"].changed(members=1), make))


def largest():
    """Every kernel, at the top of the launch table, where it needs the most shared memory."""
    resident(256, 16, 128, 4, 512)
    solve(make.attention_block(1, 1, [8], 2048, 4, mixed=True), make.mlp_block(1, 1, [8], 256, 4096, mixed=True))
    solve(make.attention(1, 2048, 1024, 4), make.norm_mean(1, 2048, 1024), make.pool(1, 2048, 8))
    solve(make.pool_attention(1, 1, 16, 30, 1, 1024, 2))
    accuracy.adamw_errors(make, 4096)


def middle():
    """The tops of the table's other rows."""
    resident(256, 16, 64, 2, 256)
    solve(*(make.attention(1, 1000, 4 * head, 4) for head in (64, 128)))


def unaligned():
    """Rows that cannot be copied asynchronously. This is where ptxas 12.8 goes wrong."""
    attend([20, 10, 5], 21, 3)


def unguarded():
    launching.is_hopper = lambda device: False
    unaligned()


def old_driver():
    torch.version.cuda = "11.8"
    unaligned()


def presets():
    resident(256, 16, 64, 4, 256)
    solve(make.pool_attention(1, 1, 2048, 8, 1, 1024, 4), *(make.attention(1, 8, width, 4) for width in (512, 1024)))


def odd():
    resident(77, 3, 21, 3, 50)
    resident(256, 1, 120, 4, 100)
    solve(make.attention(1, 150, 200, 1), make.attention(1, 3, 130, 1), make.attention(1, 17, 8, 2))
    solve(make.pool_attention(1, 1, 67, 1, 1, 2, 1), make.mlp_block(1, 1, [1], 1, 1), make.pool(1, 1, 1))


GROUPS = {group.__name__: group for group in (default, largest, middle, presets, odd, unaligned, unguarded, old_driver)}


def report(kernel, programs, settings, arguments):
    compiled = kernel.warmup(*arguments, grid=(programs,), **settings.options)
    if compiled.hash in seen:
        return
    seen.add(compiled.hash)
    machine_code.require_safe(compiled)
    usage = machine_code.dump(compiled.asm["cubin"], "-res-usage")
    row = {"group": group, "kernel": compiled.name, "shared": compiled.metadata.shared}
    row |= {name.lower(): int(re.search(rf"{name}:(\d+)", usage)[1]) for name in ("REG", "STACK")}
    row |= {"tensor_columns": compiled.metadata.tmem_size or 0, "fused": compiled.metadata.enable_fp_fusion}
    row["atomics"] = bool(re.search(r"\b(atom|red)\.", compiled.asm["ptx"]))
    row["unset"] = (
        unset_registers(machine_code.dump(compiled.asm["cubin"], "-sass")) if "wgmma" in compiled.asm["ptx"] else []
    )
    print(json.dumps(row), flush=True)


def unset_registers(sass):
    """The uniform registers that the machine code reads before any instruction has written them."""
    written, unset = set(), set()
    for operation, text in re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)\s*([^;]*);", sass):
        # This unpacks a 16-bit value into the target's low half. The high half stays as it was, and means nothing.
        if operation == "UPRMT":
            text = re.sub(r"^(UR\d+)(, UR\d+, 0x7632), \1\s*$", r"\1\2", text)
        target = re.match(r"(?:U?P\w, )?UR(\d+)," if operation.startswith(("R2UR", "ULOP")) else r"UR(\d+),", text)
        for descriptor, number in re.findall(r"(gdesc\[)?UR(\d+)", text[target.end() :] if target else text):
            unset |= ({int(number) + 2, int(number) + 3} if descriptor else {int(number)}) - written
        if target:
            written |= {int(target[1]), int(target[1]) + (".64" in operation or ".WIDE" in operation)}
    return sorted(unset)


if __name__ == "__main__":
    capability, seen = int(sys.argv[1]), set()
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    regimes.device_obstacle = lambda device: None
    launching.is_hopper = lambda device: capability == 90
    with launching.launching_with(report):
        for group in sys.argv[2:]:
            GROUPS[group]()
