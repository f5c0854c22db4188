"""Settings: one frozen, validated record, and the presets as plain values."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.sensors import canonical_sensor

WIDEST = 65_536


class Settings(BaseModel):
    """Everything that decides a run's predictions. The defaults are the `compact` preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    preset: str = "compact"
    model: tuple[str, ...] = ("transformer", "trees", "ridge")  # the learners, by name or as FILE.py:OBJECT
    seed: int = Field(default=0, ge=0, lt=2**63)  # of the first weights and the windows drawn
    split_seed: int = Field(default=0, ge=0, lt=2**63)  # of the validation splits and a study's folds

    # Input
    channels: tuple[str, ...] = ()  # sensors to read; empty means all that the data has
    inputs: Literal["tracks", "raw"] = "tracks"  # slow tracks at 5 Hz, or the sensors at 1 kHz
    normalise: bool = True  # scale each input by the subject's own recordings
    restlessness: bool = True  # a network reads each track's window features, in place of the track itself
    smoothing_s: float = Field(default=5.0, ge=0, le=3600)  # of the window features
    settling: float = Field(default=1 / 3, ge=0, lt=1)  # the share of a trial that still answers its onset
    window: int = Field(default=256, ge=4, le=10**6)  # steps in a network's window
    lookahead: float = Field(default=0.5, ge=0, le=1)  # the share of a window that lies after its label
    spans_s: tuple[Annotated[float, Field(gt=0, le=86_400)], ...] = Field(
        default=(1, 12, 40, 120), min_length=1, max_length=32
    )  # over which a regressor's features are averaged
    stride_s: float = Field(default=5.0, ge=0.05, le=3600)  # between predicted windows, which are interpolated
    resolution_s: float = Field(default=1.0, ge=0.05, le=3600)  # the same for anchors, cohorts and validation

    # Network
    tokens: Literal["patch", "channel"] = "patch"  # a patch of time steps, or one channel's whole series
    patch: int = Field(default=32, ge=1, le=10**6)  # time steps in a patch token
    scales: int = Field(default=3, ge=1, le=3)  # a window is pooled by 1, 2 and 4; fewer drops the coarser scales
    gaussian: bool = True  # a second encoder at each scale, on a fixed random transform of the tokens
    width: int = Field(default=32, ge=2, le=WIDEST)  # with channel tokens, of the Gaussian branch only
    layers: int = Field(default=1, ge=1, le=256)
    heads: int = Field(default=2, ge=1, le=WIDEST)
    mlp_width: int = Field(default=64, ge=1, le=WIDEST)
    encoder_width: int = Field(default=0, ge=0, le=WIDEST)  # a Linear before an encoder's last norm; 0 for none
    head_width: int = Field(default=64, ge=1, le=WIDEST)

    # Optimisation
    examples: int = Field(default=2048, ge=1, le=10**7)  # the windows that a member learns from
    steps: int = Field(default=100, ge=1, le=10**7)
    batch: int = Field(default=32, ge=1, le=10**6)  # windows per member and step
    learning_rate: float = Field(default=5e-3, gt=0, le=1)
    weight_decay: float = Field(default=0.01, ge=0, le=100)  # not on norms and biases
    warmup: float = Field(default=0.1, ge=0, lt=1)  # the share of the steps that rises linearly
    cycles: int = Field(default=1, ge=1, le=10**4)  # cosines to 0 after the warm-up; more give warm restarts
    loss: Literal["l1", "mse"] = "mse"
    mixup: float = Field(default=0.2, ge=0, le=1)  # the largest share of a second window that is mixed into one
    input_noise: float = Field(default=0.4, ge=0, le=10)  # the deviation of a random shift of each input
    track_dropout: float = Field(default=0.15, ge=0, lt=1)  # the chance that a track is hidden from a window

    # Ensemble
    members: int = Field(default=5, ge=1, le=1000)  # at most this many validation splits, and so members, per task
    anchor: bool = True  # start from a label-only prediction and blend; otherwise the learners' mean stands
    cohort: bool = True  # pool the unlabelled physiology of all test subjects who were shown a stimulus

    @property
    def uses_cohort(self) -> bool:
        """The cohort corrects an anchor, and reads normalised tracks."""
        return self.cohort and self.anchor and self.normalise and self.inputs == "tracks"

    @field_validator("model", "spans_s", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [part.strip() for part in str(value).split(",")]

    @field_validator("channels", mode="before")
    @classmethod
    def _in_sensor_order(cls, value: Any) -> tuple[str, ...]:
        given = value if isinstance(value, list | tuple) else str(value).split(",")
        names = {canonical_sensor(str(name).strip().lower()) for name in given} - {""}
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


PLAIN_TRAINING: dict[str, Any] = {"model": ("transformer",), "mixup": 0.0, "input_noise": 0.0, "track_dropout": 0.0}

_PAPER: dict[str, Any] = PLAIN_TRAINING | {
    "inputs": "raw",
    "window": 2048,
    "lookahead": 0.0,
    "width": 1024,
    "layers": 4,
    "heads": 4,
    "mlp_width": 4096,
    "head_width": 1024,
    "examples": 400_000,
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
    | {"tokens": "channel", "patch": 4, "normalise": False, "encoder_width": 1024, "batch": 256, "stride_s": 0.05},
    "paper-small": _PAPER
    | {"patch": 64, "width": 32, "layers": 2, "heads": 2, "mlp_width": 64, "head_width": 64}
    | {"examples": 20_000, "steps": 300, "stride_s": 1.0},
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
    except OSError as error:
        raise EpicError(f"{path}: cannot be read: {error.strerror}.") from None
