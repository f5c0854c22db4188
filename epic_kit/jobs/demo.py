"""`demo`: the whole job on simulated data."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from epic_kit.competition.simulate import simulate
from epic_kit.competition.submission.score import Score, score
from epic_kit.competition.submission.submit import submit
from epic_kit.core.progress import log
from epic_kit.jobs.training import Training, train


@dataclass(frozen=True)
class Demo:
    training: Training
    score: Score


def demo(out: Path | str | None = None) -> Demo:
    """Simulate, train, submit and score. The files stay in `out`; without it they are deleted."""
    if out is None:
        with TemporaryDirectory(prefix="epic-demo-") as scratch:
            return demo(scratch)
    folder = Path(out)
    log.info("Simulating five subjects with eight sensors.")
    simulate(folder)
    training = train(folder / "data", folder / "run")
    submission = submit(training.run_dir, folder / "submissions")
    log.info("Wrote and checked %s.", submission.path.name)
    return Demo(training, score(submission.path, folder / "labels"))
