"""Two faults of NVIDIA's assembler, ptxas, in Hopper's matrix instruction (WGMMA, or HGMMA in machine code).

Version 12.8 can build an operand's address from registers that it never set, so it is not given a WGMMA to assemble.

Versions before 13.3 are reported to overwrite the A registers of a WGMMA still in flight, which may read them until a
WARPGROUP.DEPBAR has waited for its group. Such a race need not show in any one run, so every path through their
machine code is followed instead.
"""

import hashlib
import os
import re
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch

SOUND_ASSEMBLER = 13, 3  # the first with neither fault
A_REGISTERS = 4
GROUPS_TRACKED = 8  # older ones are merged, so that a loop which never waits has a finite number of states
LINE = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@\S+\s+)?([A-Z][\w.]*)\s*([^;]*);")

Group = frozenset[tuple[int, int]]  # registers in flight, each with the place of the HGMMA that reads it


class Instruction(NamedTuple):
    address: int
    guarded: bool
    opcode: str
    operands: list[str]

    def __str__(self) -> str:
        return f"{self.address:#x} {self.opcode} {', '.join(self.operands)}"


class State(NamedTuple):
    place: int = 0
    committed: tuple[Group, ...] = ()  # oldest first
    open_group: Group = frozenset()


class UnsafeCodeError(RuntimeError):
    """The assembler made machine code that may give a wrong result."""


_safe: set[str] = set()  # the hashes of the kernels that this process has accepted


def avoid_faulty_assembler(stack: ExitStack) -> None:
    """Until `stack` closes, assemble with the newest ptxas that Triton ships, unless its usual one is sound."""
    from triton import knobs

    usual = release(knobs.nvidia.ptxas.version)
    if not (12, 8) <= usual < SOUND_ASSEMBLER:
        return
    newer = knobs.nvidia.ptxas_blackwell
    driver_takes_it = not torch.version.cuda or release(newer.version)[0] <= release(torch.version.cuda)[0]
    if release(newer.version) > usual and driver_takes_it:
        stack.enter_context(knobs.nvidia.scope())
        knobs.nvidia.ptxas = newer.path
    elif usual == (12, 8) and "DISABLE_MMA_V3" not in os.environ:  # use Ampere's instructions
        os.environ["DISABLE_MMA_V3"] = "1"
        stack.callback(os.environ.pop, "DISABLE_MMA_V3", None)


def require_safe(compiled: Any) -> None:
    """Raise `UnsafeCodeError` if a kernel that Triton has just compiled, or loaded, has the race."""
    if compiled.hash in _safe:
        return
    from triton import knobs
    from triton.runtime.cache import get_cache_manager

    version = knobs.nvidia.ptxas.version
    if release(version) < SOUND_ASSEMBLER and "wgmma.mma_async" in compiled.asm["ptx"]:
        # Disassembling takes half a second, so a pass is kept beside the kernel in Triton's cache.
        cubin, cache = compiled.asm["cubin"], get_cache_manager(compiled.hash)
        receipt = hashlib.sha256(cubin + Path(__file__).read_bytes()).hexdigest() + ".safe"
        if not cache.get_file(receipt):
            if found := hazards(disassemble(cubin)):
                raise UnsafeCodeError(
                    f"ptxas {version} made unsafe machine code of {compiled.name} ({found[0]}). Use the back end "
                    "'torch', or name a ptxas of CUDA 13.3 or later in TRITON_PTXAS_PATH."
                )
            cache.put("", receipt)
    _safe.add(compiled.hash)


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def dump(cubin: bytes, what: str) -> str:
    """What `cuobjdump` prints of a compiled kernel with the option `what`."""
    from triton import knobs

    environment = os.environ | {"NVDISASM_PATH": str(Path(knobs.nvidia.nvdisasm.path).parent)}
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([knobs.nvidia.cuobjdump.path, what, file.name], text=True, env=environment)


def disassemble(cubin: bytes) -> list[Instruction]:
    """The machine code of a kernel that has a WGMMA."""
    code = parse(dump(cubin, "-sass"))
    if not any(instruction.opcode.startswith("HGMMA") for instruction in code):
        raise RuntimeError("cannot read a kernel's machine code: it shows no HGMMA")
    return code


def parse(text: str) -> list[Instruction]:
    return [
        Instruction(int(address, 16), bool(guard), opcode, [operand.strip() for operand in operands.split(",")])
        for address, guard, opcode, operands in LINE.findall(text)
    ]


def register_number(operand: str) -> int | None:
    match = re.fullmatch(r"R(\d+)", operand)
    return int(match[1]) if match else None


def written_registers(instruction: Instruction) -> range:
    opcode, operands = instruction.opcode, instruction.operands
    predicate_first = opcode.startswith(("SHFL", "LOP3")) and re.fullmatch(r"P\w", operands[0])
    first = register_number(operands[1] if predicate_first else operands[0])
    if first is None or opcode.startswith(("HGMMA", "ST", "LDGSTS", "BAR", "WARPSYNC")):
        return range(0)
    if re.search(r"\.128|^LDSM.*\.4$", opcode):
        return range(first, first + 4)
    if re.search(r"^LD.*\.64|\.WIDE|^CS2R$|^LDSM.*\.2$", opcode):
        return range(first, first + 2)
    return range(first, first + 1)


def after(instruction: Instruction, state: State) -> State:
    """What is in flight once `instruction` has been issued."""
    place, committed, open_group = state
    if instruction.opcode.startswith("HGMMA"):
        if (first := register_number(instruction.operands[1])) is not None:
            open_group |= {(register, place) for register in range(first, first + A_REGISTERS)}
        if "gsb0" in instruction.operands:  # the last of its group
            committed, open_group = (*committed, open_group), frozenset()
        if len(committed) > GROUPS_TRACKED:
            committed = (committed[0] | committed[1], *committed[2:])
    elif instruction.opcode.startswith("WARPGROUP.DEPBAR"):
        groups_left = int(instruction.operands[-1], 0)
        committed = committed[-groups_left:] if groups_left else ()
    return State(place, committed, open_group)


def successors(instruction: Instruction, place: int, places: dict[int, int]) -> list[int]:
    if instruction.opcode.startswith("BRA"):
        target = places[int(instruction.operands[-1], 16)]
        return [target, place + 1] if instruction.guarded or len(instruction.operands) > 1 else [target]
    if instruction.opcode.startswith("RET") or (instruction.opcode == "EXIT" and not instruction.guarded):
        return []
    return [place + 1]


def hazards(code: list[Instruction]) -> list[str]:
    places = {instruction.address: place for place, instruction in enumerate(code)}
    found, seen, waiting = {}, set(), [State()]
    while waiting:
        state = waiting.pop()
        if state in seen or state.place >= len(code):
            continue
        seen.add(state)
        instruction = code[state.place]
        written = written_registers(instruction)
        for register, reader in state.open_group.union(*state.committed):
            if register in written:
                found[state.place] = f"{instruction}  <- in flight: {code[reader]}"
        state = after(instruction, state)
        waiting += [state._replace(place=place) for place in successors(instruction, state.place, places)]
    return [found[place] for place in sorted(found)]
