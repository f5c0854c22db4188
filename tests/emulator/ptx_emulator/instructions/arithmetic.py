"""Instructions that compute within one thread. Approximate ones are exact here, and `.ftz` keeps subnormals."""

import numpy as np

from ptx_emulator.instructions.table import ANY, BITS, INTEGER, implements
from ptx_emulator.machine import DTYPES, Machine, from_bfloat16, literal, to_bfloat16
from ptx_emulator.parsing import UnsupportedPtx

OPERATIONS = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "div": lambda a, b: a / b if a.dtype == np.float32 else (a - np.fmod(a, b)) // b,  # towards zero
    "ex2": np.exp2,
    "fma": lambda a, b, c: (a.astype(np.float64) * b + c).astype(np.float32),
    "lg2": np.log2,
    "mad": lambda a, b, c: a * b + c,
    "max": np.fmax,
    "min": np.fmin,
    "mul": np.multiply,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "rcp": np.reciprocal,
    "rem": np.fmod,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}
COMPARISONS = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),  # false for NaN, like the others
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


@implements(
    rf"(?P<name>abs|add|div|max|min|neg|rem|sub)\.(?P<kind>{INTEGER})",
    rf"(?P<name>mad|mul)\.lo\.(?P<kind>{INTEGER})",
    rf"(?P<name>and|not|or|xor)\.(?P<kind>{BITS}|pred)",
    r"(?P<name>abs|add|fma|max|min|mul|neg|sub)(\.rn)?(\.ftz)?\.(?P<kind>f32)",
    r"(?P<name>div|ex2|lg2|rcp|rsqrt|sqrt)\.(rn|approx|full)(\.ftz)?\.(?P<kind>f32)",
)
def elementwise(machine: Machine, result: str, *sources: str, name: str, kind: str) -> None:
    machine.write(result, OPERATIONS[name](*(machine.read(source, kind) for source in sources)))


@implements(r"(?P<name>add|max|min)\.(?P<kind>[su]16)x2")
def elementwise_pairs(machine: Machine, result: str, *sources: str, name: str, kind: str) -> None:
    halves = OPERATIONS[name](*(machine.read(source, "b32").view(DTYPES[kind]) for source in sources))
    machine.write(result, halves.view(np.uint32))


@implements(r"(mul|mad)\.wide\.(?P<kind>[su](16|32))")
def multiply_wide(machine: Machine, result: str, a: str, b: str, addend: str = "0", *, kind: str) -> None:
    wide = f"{kind[0]}{2 * int(kind[1:])}"
    product = machine.read(a, kind).astype(DTYPES[wide]) * machine.read(b, kind)
    machine.write(result, product + machine.read(addend, wide))


@implements(rf"mul\.hi\.(?P<kind>{INTEGER})")
def multiply_high(machine: Machine, result: str, a: str, b: str, *, kind: str) -> None:
    product = machine.read(a, kind).astype(object) * machine.read(b, kind).astype(object)
    machine.write(result, (product >> int(kind[1:])).astype(DTYPES[kind]))


@implements(rf"setp\.(?P<name>{'|'.join(COMPARISONS)})\.(?P<kind>{ANY})")
def compare(machine: Machine, result: str, a: str, b: str, *, name: str, kind: str) -> None:
    machine.write(result, COMPARISONS[name](machine.read(a, kind), machine.read(b, kind)))


@implements(rf"selp\.(?P<kind>{ANY})")
def select(machine: Machine, result: str, a: str, b: str, condition: str, *, kind: str) -> None:
    machine.write(result, np.where(machine.read(condition, "pred"), machine.read(a, kind), machine.read(b, kind)))


@implements(rf"sh(?P<direction>[lr])\.(?P<kind>{INTEGER}|{BITS})")
def shift(machine: Machine, result: str, source: str, amount: str, *, direction: str, kind: str) -> None:
    values = machine.read(source, kind)
    places = np.minimum(machine.read(amount, "u32"), int(kind[1:])).astype(values.dtype)
    machine.write(result, values << places if direction == "l" else values >> places)


@implements(r"shf\.(?P<direction>[lr])\.(?P<mode>wrap|clamp)\.b32")
def funnel_shift(machine: Machine, result: str, low: str, high: str, amount: str, *, direction: str, mode: str) -> None:
    pair, places = machine.read_words([low, high], "b32").view(np.uint64)[:, 0], machine.read(amount, "u32")
    places = places % 32 if mode == "wrap" else np.minimum(places, 32)
    machine.write(result, (pair << places >> 32 if direction == "l" else pair >> places).astype(np.uint32))


@implements(r"bfe\.(?P<kind>[su](32|64))")
def extract_bits(machine: Machine, result: str, source: str, start: str, length: str, *, kind: str) -> None:
    width = int(kind[1:])
    above = width - literal(start) - literal(length)
    if above < 0 or not literal(length):
        raise UnsupportedPtx(f"bfe.{kind} of {length} bits from bit {start}")
    machine.write(result, machine.read(source, kind) << above >> (width - literal(length)))


@implements(r"prmt\.b32")
def permute_bytes(machine: Machine, result: str, low: str, high: str, selector: str) -> None:
    choices = machine.read(selector, "b32")[:, None] >> 4 * np.arange(4) & 15
    picked = np.take_along_axis(machine.read_words([low, high], "b32").view(np.int8), choices & 7, 1)
    machine.write(result, np.where(choices & 8, picked >> 7, picked).view(np.uint32)[:, 0])  # 8 spreads the sign


@implements(
    rf"cvt\.(?P<target>{INTEGER})\.(?P<kind>{INTEGER}|[su]8)",
    rf"cvt\.rn\.(?P<target>f32)\.(?P<kind>{INTEGER})",
)
def convert_integer(machine: Machine, result: str, source: str, *, target: str, kind: str) -> None:
    machine.write(result, machine.read(source, kind).astype(DTYPES[target]))


@implements(r"cvt\.rmi(\.ftz)?\.f32\.f32")
def floor(machine: Machine, result: str, source: str) -> None:
    machine.write(result, np.floor(machine.read(source, "f32")))


@implements(r"cvt\.f32\.bf16")
def widen_bfloat16(machine: Machine, result: str, source: str) -> None:
    machine.write(result, from_bfloat16(machine.read(source, "b16")))


@implements(r"cvt\.rn\.bf16\.f32")
def round_to_bfloat16(machine: Machine, result: str, source: str) -> None:
    machine.write(result, to_bfloat16(machine.read(source, "f32")))


@implements(r"cvt\.rn\.bf16x2\.f32")
def round_to_bfloat16_pair(machine: Machine, result: str, high: str, low: str) -> None:
    upper, lower = (to_bfloat16(machine.read(source, "f32")).astype(np.uint32) for source in (high, low))
    machine.write(result, upper << 16 | lower)
