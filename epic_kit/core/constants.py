"""The benchmark's vocabulary: its sensors and its rating scale; and the choices that commands and library share."""

from pathlib import Path
from typing import Literal

SENSORS = ("ecg", "bvp", "gsr", "rsp", "skt", "emg_zygo", "emg_coru", "emg_trap")
DIMENSIONS = ("valence", "arousal")
LOWEST, NEUTRAL, HIGHEST = 0.5, 5.0, 9.5
LABEL_STEP_MS = 50

DEFAULT_RUN = Path("runs/default")
DEFAULT_SWEEP = Path("runs/sweep")
DEFAULT_SUBMISSIONS = Path("submissions")
DEFAULT_TEAM = "epic-kit"
Device = Literal["auto", "cpu", "cuda"]
BackendName = Literal["auto", "triton", "torch"]
Ablation = Literal["physiology", "anchor", "cohort"]
