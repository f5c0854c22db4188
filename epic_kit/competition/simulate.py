"""A simulated data set with the competition's layout and its four designs."""

import io
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from epic_kit.competition import synthesis
from epic_kit.competition.layout import ANNOTATIONS, PHYSIOLOGY, FoldId
from epic_kit.core.constants import DIMENSIONS, LABEL_STEP_MS
from epic_kit.core.errors import EpicError
from epic_kit.core.files import require_space, staging
from epic_kit.core.parallel import in_parallel

TEST_MS = 50_000
SCORED_MS = (10_000, 40_000)
QUADRANTS = ((1.7, 0.9), (-0.7, -1.7), (1.2, -1.2), (-1.9, 2.0))  # amusing, boring, relaxing, scary; from neutral


@dataclass(frozen=True)
class Size:
    subjects: int
    rate_hz: int
    videos_s: tuple[int, ...]  # two of each quadrant in turn
    needs_bytes: float


SIZES = {
    "tiny": Size(5, 100, (152, 150, 150, 153, 151, 150, 154, 150), 0.3e9),
    "full": Size(30, 1000, (185, 173, 119, 160, 145, 147, 197, 144), 15e9),
}


@dataclass(frozen=True)
class Design:
    folds: tuple[int | None, ...]
    tested_in: Callable[[int, int], int | None]  # the fold that holds out a subject's video
    cut_ms: int  # dropped from the end of a training recording
    test_from_ms: int  # from the start; if negative, from the end


DESIGNS = {
    1: Design((None,), lambda subject, video: None, 70_000, -TEST_MS),
    2: Design((0, 1, 2, 3, 4), lambda subject, video: subject % 5, 68_600, 68_600),
    3: Design((0, 1, 2, 3), lambda subject, video: video // 2, 67_000, 67_000),
    4: Design((0, 1), lambda subject, video: video % 2, 65_000, 65_000),
}


def simulate(out: Path | str, size: Literal["tiny", "full"] = "tiny", seed: int = 0) -> None:
    """Write `out/data`, with empty test templates, and `out/labels`, with the answers. Overwrites nothing."""
    out = Path(out)
    if size not in SIZES or seed < 0:
        raise EpicError(f"The size must be {' or '.join(SIZES)}, and the seed 0 or more.")
    for name in ("data", "labels"):
        if (out / name).exists():
            raise EpicError(f"{out / name} already exists. Choose another folder, or delete that one.")
    chosen = SIZES[size]
    trials = list(product(range(chosen.subjects), range(len(chosen.videos_s))))
    with staging(out) as scratch:
        require_space(scratch, chosen.needs_bytes, f"the {size} set")
        study = _Study(scratch, chosen, seed)
        list(in_parallel(lambda trial: study.write(*trial), trials, "Simulating"))
        for name in ("labels", "data"):
            shutil.move(scratch / name, out / name)


class _Study:
    """The people, the videos, and each scenario's shuffled ids."""

    def __init__(self, out: Path, size: Size, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.out, self.rate_hz, self.seed = out, size.rate_hz, seed
        self.people = [synthesis.Person.draw(rng) for _ in range(size.subjects)]
        self.plots = []
        for video, length_s in enumerate(size.videos_s):
            scenes = [synthesis.drift(rng, length_s * synthesis.LABEL_HZ + 1, 70) for _ in DIMENSIONS]
            self.plots.append(QUADRANTS[video // 2] + rng.normal(0, 0.2, 2) + 0.25 * np.column_stack(scenes))
        self.ids = {scenario: (rng.permutation(size.subjects + 15), rng.permutation(22)) for scenario in DESIGNS}

    def write(self, subject: int, video: int) -> None:
        """Record one viewing, and write its pieces into every fold."""
        rng = np.random.default_rng([self.seed, 1 + subject, video])
        felt = synthesis.ratings(rng, self.people[subject], self.plots[video])
        sensors = _Text(synthesis.sensors(rng, self.people[subject], felt, self.rate_hz), 1000 // self.rate_hz)
        labels = _Text(dict(zip(DIMENSIONS, felt.T, strict=True)), LABEL_STEP_MS)
        blank = _Text({name: np.full(len(felt), np.nan) for name in DIMENSIONS}, LABEL_STEP_MS)
        length_ms = (len(felt) - 1) * LABEL_STEP_MS

        for scenario, design in DESIGNS.items():
            subject_ids, video_ids = self.ids[scenario]
            name = f"sub_{subject_ids[subject]}_vid_{video_ids[video]}.csv"
            train_ms, from_ms = length_ms - design.cut_ms, design.test_from_ms % length_ms
            tested_in = design.tested_in(subject, video)
            training = {PHYSIOLOGY: sensors.cut(0, 0, train_ms), ANNOTATIONS: labels.cut(0, 0, train_ms)}
            files = {
                f"data/{FoldId(scenario, fold)}/train/{kind}": content
                for fold in design.folds
                if fold is None or fold != tested_in
                for kind, content in training.items()
            }
            test = f"{FoldId(scenario, tested_in)}/test"
            files[f"data/{test}/{PHYSIOLOGY}"] = sensors.cut(from_ms, 0, TEST_MS)
            files[f"data/{test}/{ANNOTATIONS}"] = blank.cut(from_ms, *SCORED_MS)
            files[f"labels/{test}/{ANNOTATIONS}"] = labels.cut(from_ms, *SCORED_MS)
            for folder, content in files.items():
                (self.out / folder).mkdir(parents=True, exist_ok=True)
                (self.out / folder / name).write_bytes(content)


class _Text:
    """Columns as CSV text. Formatting the numbers is the slow part, so it is done once for all the files cut out."""

    def __init__(self, columns: Mapping[str, np.ndarray], step_ms: int) -> None:
        pl.DataFrame(columns, nan_to_null=True).write_csv(text := io.BytesIO(), float_precision=3)
        self.lines = pl.read_csv(text.getvalue(), separator="|", infer_schema=False)
        self.step_ms = step_ms

    def cut(self, zero_ms: int, first_ms: int, last_ms: int) -> bytes:
        """A file from `first_ms` to `last_ms`, on a clock that starts `zero_ms` into the columns."""
        time_ms = pl.Series("time", np.arange(first_ms, last_ms + 1, self.step_ms))
        frame = self.lines.slice((zero_ms + first_ms) // self.step_ms, len(time_ms)).insert_column(0, time_ms)
        frame.write_csv(text := io.BytesIO(), quote_style="never")
        return text.getvalue()
