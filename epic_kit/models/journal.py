"""A member's loss at every step, as JSON lines and, on request, for TensorBoard."""

import json
from collections.abc import Iterable
from pathlib import Path

from epic_kit.core.settings import Settings
from epic_kit.models.transformer.step import learning_rate_at


class Journal:
    """Starts empty: a resumed member writes the steps of its checkpoint again, so no step stands twice."""

    def __init__(self, path: Path, settings: Settings, tensorboard: bool) -> None:
        self._path, self._settings, self._steps = path, settings, 0
        path.write_text("")
        self._board = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(path.with_suffix("")), purge_step=0)

    def extend(self, losses: Iterable[float]) -> None:
        with self._path.open("a") as file:
            for loss in losses:
                scalars = {"loss": loss, "learning_rate": learning_rate_at(self._settings, self._steps)}
                self._steps += 1
                file.write(json.dumps({"step": self._steps} | scalars) + "\n")
                if self._board:
                    for name, value in scalars.items():
                        self._board.add_scalar(name, value, self._steps)

    def close(self) -> None:
        if self._board:
            self._board.close()
