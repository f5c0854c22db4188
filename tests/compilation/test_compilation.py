"""The kernels compile for each card, within its memory and to safe machine code. No GPU is needed: `make compile`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from epic_kernels import regimes

pytestmark = pytest.mark.skipif(not regimes.HAS_TRITON, reason="Triton is not installed")

SHARED_BYTES = {90: 232_448, 86: 101_376, 100: 232_448, 120: 101_376, 80: 166_912}
TENSOR_COLUMNS = 512  # of a B200's tensor memory
SPILLED_BYTES = 384  # a thread's stack: `cos` alone takes 32, and width 128 spills a little on Ampere
# The other cards share their launch settings with the RTX 3090.
MORE_GROUPS = {86: ["middle"], 90: ["unaligned"]}


def compile_kernels(capability, *groups):
    script = Path(__file__).with_name("compile_kernels.py")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    environment["TRITON_DEFAULT_FP_FUSION"] = "0"  # as Triton announces for 3.10
    done = subprocess.run(
        [sys.executable, script, str(capability), *groups], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_every_kernel_fits_the_card(capability):
    kernels = compile_kernels(capability, "default", "largest", *MORE_GROUPS.get(capability, []))
    assert [k for k in kernels if k["shared"] > SHARED_BYTES[capability] or k["stack"] > SPILLED_BYTES] == []
    assert [
        k for k in kernels if k["atomics"] or k["unset"] or not k["fused"] or k["tensor_columns"] > TENSOR_COLUMNS
    ] == []
    sources = "".join(path.read_text() for path in Path(regimes.__file__).parent.rglob("*.py"))
    assert {k["kernel"] for k in kernels} == set(re.findall(r"launch\(\s*(_\w+),", sources))


def test_a_kernel_reads_unset_registers_unless_the_faulty_assembler_is_avoided():
    from triton import knobs

    if knobs.nvidia.ptxas.version != "12.8":
        pytest.skip("this Triton does not ship the faulty ptxas")
    assert any(kernel["unset"] for kernel in compile_kernels(90, "unguarded"))
    assert [kernel["unset"] for kernel in compile_kernels(90, "old_driver")] == [[]]
