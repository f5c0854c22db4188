"""The search for a write to the registers of a WGMMA in flight, on small listings, and the choice of assembler."""

import os
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import pytest
import torch

from epic_kernels import machine_code, regimes

PRODUCT = "HGMMA.64x32x16.F32.BF16 R24, R4, gdesc[UR4], R24, gsb0"  # it reads R4 to R7
OTHER_PRODUCT = PRODUCT.replace("R4, g", "R8, g")
WAIT = "WARPGROUP.DEPBAR.LE gsb0, 0x0"


@pytest.mark.parametrize(
    ("lines", "unsafe"),
    [
        ([PRODUCT, WAIT, "MOV R7, R1"], []),
        ([PRODUCT, "MOV R7, R1", "MOV R8, R7", WAIT], ["0x10"]),
        ([PRODUCT, "LDS.128 R2, [R0]", "LDS.64 R2, [R0]", "STS [R0], R4", WAIT], ["0x10"]),
        ([PRODUCT, OTHER_PRODUCT, WAIT.replace("0x0", "0x1"), "MOV R4, R1", "MOV R8, R1"], ["0x40"]),
        (["MOV R4, R1", PRODUCT, "@P0 BRA 0x0", WAIT], ["0x0"]),
        ([PRODUCT, "@P0 BRA 0x30", WAIT, "MOV R4, R1"], ["0x30"]),
        ([PRODUCT, "EXIT", "MOV R4, R1"], []),
    ],
    ids=["waited", "too early", "wide load", "newest group left", "next turn of a loop", "wait skipped", "unreached"],
)
def test_hazards(lines, unsafe):
    code = machine_code.parse("\n".join(f"/*{16 * place:04x}*/ {line} ;" for place, line in enumerate(lines)))
    assert [found.split()[0] for found in machine_code.hazards(code)] == unsafe


@pytest.mark.skipif(not regimes.HAS_TRITON, reason="Triton is not installed")
@pytest.mark.parametrize(
    ("usual", "newer", "cuda", "chosen"),
    [
        ("12.8", "12.9", "12.8", "newer"),
        ("12.8", "13.1", "12.8", "no WGMMA"),
        ("12.9", "13.3", "13.0", "newer"),
        ("12.9", "13.3", "12.6", "usual"),
        ("13.3", "13.4", "13.0", "usual"),
    ],
)
def test_hopper_gets_the_best_assembler_that_the_driver_takes(usual, newer, cuda, chosen, monkeypatch):
    nvidia = SimpleNamespace(
        ptxas=SimpleNamespace(version=usual),
        ptxas_blackwell=SimpleNamespace(version=newer, path="newer"),
        scope=nullcontext,
    )
    monkeypatch.setattr("triton.knobs.nvidia", nvidia)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    with ExitStack() as stack:
        machine_code.avoid_faulty_assembler(stack)
        assert (nvidia.ptxas == "newer", "DISABLE_MMA_V3" in os.environ) == (chosen == "newer", chosen == "no WGMMA")
    assert "DISABLE_MMA_V3" not in os.environ
