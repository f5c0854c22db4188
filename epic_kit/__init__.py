"""Predict valence and arousal from body signals on the EPiC 2023 benchmark.

Each function does what the command of its name does. They are imported on first use, which keeps `epic --help` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from epic_kit.core.errors import EpicError as EpicError

__version__ = "0.2.0"

if TYPE_CHECKING:
    from epic_kit.bench import bench_kernels as bench_kernels
    from epic_kit.competition.fetch import fetch as fetch
    from epic_kit.competition.simulate import simulate as simulate
    from epic_kit.competition.submission.check import check as check
    from epic_kit.competition.submission.score import compare as compare
    from epic_kit.competition.submission.score import score as score
    from epic_kit.competition.submission.submit import submit as submit
    from epic_kit.core.settings import Settings as Settings
    from epic_kit.io.tracks import features as features
    from epic_kit.jobs.blend import blend as blend
    from epic_kit.jobs.opening import open_run as open_run
    from epic_kit.jobs.predict import predict as predict
    from epic_kit.jobs.survey import survey as survey
    from epic_kit.jobs.sweep import sweep as sweep
    from epic_kit.jobs.training import train as train
    from epic_kit.jobs.windows import windows as windows
    from epic_kit.reporting.comparison import compare_runs as compare_runs
    from epic_kit.reporting.page import report as report
    from epic_kit.signals.extractor import Extractor as Extractor
    from epic_kit.study.draft import init as init
    from epic_kit.study.study import Study as Study

_MODULES = {
    "Extractor": "signals.extractor",
    "Settings": "core.settings",
    "Study": "study.study",
    "bench_kernels": "bench",
    "blend": "jobs.blend",
    "check": "competition.submission.check",
    "compare": "competition.submission.score",
    "compare_runs": "reporting.comparison",
    "features": "io.tracks",
    "fetch": "competition.fetch",
    "init": "study.draft",
    "open_run": "jobs.opening",
    "predict": "jobs.predict",
    "report": "reporting.page",
    "score": "competition.submission.score",
    "simulate": "competition.simulate",
    "submit": "competition.submission.submit",
    "survey": "jobs.survey",
    "sweep": "jobs.sweep",
    "train": "jobs.training",
    "windows": "jobs.windows",
}
__all__ = ["EpicError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'epic_kit' has no attribute {name!r}")
    return getattr(import_module(f"epic_kit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
