"""Settings: one frozen, validated record, and the three presets as plain values."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError


class Settings(BaseModel):
    """Everything that decides a run's predictions. The defaults are the `compact` preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    preset: str = "compact"
    seed: int = Field(default=0, ge=0)

    # Input
    channels: tuple[str, ...] = ()  # sensors to read; empty means all that the data has
    inputs: Literal["tracks", "raw"] = "tracks"  # slow tracks at 5 Hz, or the sensors at 1 kHz
    normalise: bool = True  # scale each input by the subject's own recordings
    window: int = Field(default=128, ge=4)  # steps in a window
    lookahead: float = Field(default=0.5, ge=0, le=1)  # the share of a window that lies after its label
    stride_s: float = Field(default=2.0, ge=0.05)  # between predicted windows; labels in between are interpolated

    # Network
    tokens: Literal["patch", "channel"] = "patch"  # a patch of time steps, or one channel's whole series
    patch: int = Field(default=4, ge=1)  # time steps in a patch token
    scales: int = Field(default=3, ge=1, le=3)  # a window is pooled by 1, 2 and 4; fewer drops the coarser scales
    gaussian: bool = True  # a second encoder at each scale, on a fixed random transform of the tokens
    width: int = Field(default=32, ge=2)  # with channel tokens, of the Gaussian branch only
    layers: int = Field(default=2, ge=1)
    heads: int = Field(default=2, ge=1)
    mlp_width: int = Field(default=64, ge=1)
    encoder_width: int = Field(default=0, ge=0)  # a Linear to this width before an encoder's last norm; 0 for none
    head_width: int = Field(default=64, ge=1)

    # Optimisation
    steps: int = Field(default=150, ge=1)
    batch: int = Field(default=32, ge=1)  # windows per member and step
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)  # not on norms and biases
    warmup: float = Field(default=0.1, ge=0, lt=1)  # the share of the steps that rises linearly
    cycles: int = Field(default=1, ge=1)  # cosines to 0 after the warm-up; more than one gives warm restarts
    loss: Literal["l1", "mse"] = "l1"

    # Ensemble
    members: int = Field(default=5, ge=1)  # at most this many validation folds, and so members, per official fold
    anchor: bool = True  # start from a label-only prediction and blend; otherwise the network's output stands
    cohort: bool = True  # pool the unlabelled physiology of all test subjects who watched a video

    @property
    def uses_cohort(self) -> bool:
        """The cohort corrects an anchor, and reads normalised tracks."""
        return self.cohort and self.anchor and self.normalise and self.inputs == "tracks"

    @property
    def small(self) -> bool:
        """Whether members are batched. Those that read raw signals are large, as are their folds, and go one by one."""
        return self.inputs == "tracks"

    @field_validator("channels", mode="before")
    @classmethod
    def _in_sensor_order(cls, value: Any) -> tuple[str, ...]:
        given = value if isinstance(value, list | tuple) else str(value).split(",")
        names = {str(name).strip().lower() for name in given} - {""}
        if unknown := names - set(SENSORS):
            raise ValueError(f"unknown sensor {', '.join(sorted(unknown))}; choose from {', '.join(SENSORS)}")
        return tuple(name for name in SENSORS if name in names)

    @model_validator(mode="after")
    def _heads_divide_widths(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        if self.tokens == "channel" and self.window % (4 * self.heads):
            raise ValueError(f"with channel tokens, window ({self.window}) must be a multiple of 4 times heads")
        return self


_PAPER: dict[str, Any] = {
    "inputs": "raw",
    "window": 2048,
    "lookahead": 0.0,
    "width": 1024,
    "layers": 4,
    "heads": 4,
    "mlp_width": 4096,
    "head_width": 1024,
    "steps": 25_000,  # 10 epochs of 2,500 steps
    "learning_rate": 1e-3,
    "weight_decay": 0.01,
    "loss": "mse",
    "members": 1,
    "anchor": False,
    "cohort": False,
}

PRESETS: dict[str, dict[str, Any]] = {
    "compact": {},
    "paper": _PAPER | {"patch": 1, "batch": 8, "warmup": 0.0, "cycles": 10, "stride_s": 1.0},
    "paper-released": _PAPER
    | {"tokens": "channel", "normalise": False, "encoder_width": 1024, "batch": 256, "stride_s": 0.05},
}


def resolve_settings(
    preset: str | None = None, config: Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Settings:
    """Lay a TOML file over a preset, and `overrides` over both."""
    values = (_read_toml(config) if config else {}) | dict(overrides or {})
    name = preset or str(values.get("preset", "compact"))
    if name not in PRESETS:
        raise EpicError(f"Unknown preset {name!r}; choose from {', '.join(PRESETS)}.")
    if unknown := values.keys() - Settings.model_fields.keys():
        raise EpicError(f"Unknown setting {', '.join(sorted(unknown))}. Settings: {', '.join(Settings.model_fields)}.")
    try:
        return Settings.model_validate(PRESETS[name] | values | {"preset": name})
    except ValidationError as error:
        faults = (": ".join([*map(str, e["loc"]), e["msg"].removeprefix("Value error, ")]) for e in error.errors())
        raise EpicError(f"Bad setting. {'; '.join(faults)}.") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise EpicError(f"{path}: not a TOML file: {error}") from None
