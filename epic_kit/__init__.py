"""Predict valence and arousal from body signals on the EPiC 2023 benchmark.

Each function does what the command of its name does. They are imported on first use, which keeps `epic --help` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from epic_kit.errors import EpicError as EpicError

__version__ = "0.1.0"

if TYPE_CHECKING:
    from epic_kit.bench import bench_kernels as bench_kernels
    from epic_kit.config import Settings as Settings
    from epic_kit.data.features import features as features
    from epic_kit.data.fetch import fetch as fetch
    from epic_kit.data.simulate import simulate as simulate
    from epic_kit.data.survey import survey as survey
    from epic_kit.ensemble.predict import predict as predict
    from epic_kit.reporting.page import report as report
    from epic_kit.submission.check import check as check
    from epic_kit.submission.score import compare as compare
    from epic_kit.submission.score import score as score
    from epic_kit.submission.submit import submit as submit
    from epic_kit.training.job import train as train

_MODULES = {
    "Settings": "config",
    "bench_kernels": "bench",
    "check": "submission.check",
    "compare": "submission.score",
    "features": "data.features",
    "fetch": "data.fetch",
    "predict": "ensemble.predict",
    "report": "reporting.page",
    "score": "submission.score",
    "simulate": "data.simulate",
    "submit": "submission.submit",
    "survey": "data.survey",
    "train": "training.job",
}
__all__ = ["EpicError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'epic_kit' has no attribute {name!r}")
    return getattr(import_module(f"epic_kit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
