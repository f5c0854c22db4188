"""The shapes that are checked and timed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from epic_kernels import SCALES, token_counts
from epic_kit.core.errors import EpicError
from epic_kit.core.settings import Settings, resolve_settings
from epic_kit.models.transformer.tokens import channel_widths


@dataclass(frozen=True)
class Case:
    name: str
    settings: Settings
    members: int
    inputs: int
    outputs: int = 2
    whole_step: bool = True  # besides pooling and attention
    interpreted: Mapping[str, int] = field(default_factory=dict)  # smaller settings that reach the same kernels

    def changed(self, members: int | None = None, inputs: int | None = None, **values: Any) -> "Case":
        settings = resolve_settings(overrides=self.settings.model_dump() | values)
        return replace(self, settings=settings, members=members or self.members, inputs=inputs or self.inputs)

    def describe(self) -> str:
        s = self.settings
        if s.tokens == "patch":
            shape = f"{'/'.join(map(str, token_counts(s.window, s.patch, s.scales)))} tokens, width {s.width}"
        else:
            shape = f"{self.inputs} tokens, widths {'/'.join(map(str, dict.fromkeys(channel_widths(s))))}"
        return f"{self.members} x {s.batch} windows, {self.inputs} inputs, {shape}, heads {s.heads}, layers {s.layers}"


def _settings(preset: str = "compact", **values: int) -> Settings:
    """With all six encoders, whatever the default is."""
    return resolve_settings(preset, overrides={"scales": SCALES, "gaussian": True} | values)


def _odd(name: str, settings: Settings, members: int, inputs: int, **interpreted: int) -> Case:
    return Case(name, settings, members, inputs, whole_step=False, interpreted=interpreted)


_NARROW = {"mlp_width": 48, "head_width": 8}

CASES = {
    case.name: case
    for case in (
        Case("default", Settings(), Settings().members, inputs=27, outputs=4),  # one task, on all eight sensors
        Case(
            "64-tokens",
            _settings(window=256, patch=4, width=64, heads=4, layers=4, mlp_width=256, head_width=64, batch=64),
            members=60,
            inputs=16,
        ),
        Case(
            "paper-released",
            _settings("paper-released"),
            members=1,
            inputs=8,
            interpreted=_NARROW | {"window": 576, "width": 288, "encoder_width": 32},
        ),
        Case("paper", _settings("paper"), 1, 8, interpreted=_NARROW | {"window": 72, "width": 48, "heads": 1}),
        # No launch setting was chosen for these: nothing in them is a power of two.
        _odd("odd-resident", _settings(window=150, patch=3, width=48, heads=3, mlp_width=100, batch=50), 20, 7),
        _odd(
            "odd-few-tokens",
            _settings("paper-released", window=1200, width=600, heads=3, mlp_width=1000, batch=200),
            members=1,
            inputs=5,
            **_NARROW | {"window": 420, "width": 210},
        ),
        _odd(
            "odd-streaming",
            _settings("paper", window=999, width=288, heads=3, mlp_width=1000, batch=12),
            members=1,
            inputs=3,
            **_NARROW | {"window": 67, "width": 36},
        ),
    )
}
ALIASES = {"compact": "64-tokens"}


def select(names: Sequence[str], shape: Mapping[str, int]) -> list[Case]:
    """The cases called `names`, or all. With `shape`, those cases (or `64-tokens`) changed to it."""
    if unknown := [name for name in names if ALIASES.get(name, name) not in CASES]:
        raise EpicError(f"Unknown case {', '.join(unknown)}; choose from {', '.join(CASES)}.")
    wanted = dict.fromkeys(names or (["64-tokens"] if shape else CASES))
    cases = [replace(CASES[ALIASES.get(name, name)], name=name) for name in wanted]
    if not shape:
        return cases
    if bad := [key for key, value in shape.items() if value < 1]:
        raise EpicError(f"{', '.join(bad)} must be 1 or more.")
    return [
        replace(
            case.changed(**shape),
            name=f"own {case.name}",
            interpreted={key: value for key, value in case.interpreted.items() if key not in shape},
        )
        for case in cases
    ]
