"""Find machine code that overwrites the A registers of a WGMMA still in flight, as ptxas before 13.3 is reported to.

A WGMMA (HGMMA in machine code) may read these registers until a WARPGROUP.DEPBAR has waited for its group. Such a
race need not show in any one run, so every path through the code is followed instead.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from epic_kernels.launching import SOUND_ASSEMBLER, launching_with, release, run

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


@contextmanager
def watching() -> Iterator[list[str]]:
    """Launch as usual, and yield the names of the kernels launched on this thread whose machine code has the fault."""
    faults: list[str] = []
    seen: set[str] = set()

    def launch(*arguments: Any) -> None:
        from triton import knobs

        compiled = run(*arguments)
        if compiled is None or compiled.hash in seen or "wgmma.mma_async" not in compiled.asm["ptx"]:
            return
        seen.add(compiled.hash)
        if release(knobs.nvidia.ptxas.version) < SOUND_ASSEMBLER and hazards(disassemble(compiled.asm["cubin"])):
            faults.append(compiled.name)

    with launching_with(launch):
        yield faults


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
