"""Recordings kept once on the device, and windows cut from them there."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from epic_kit.core.clips import Clip
from epic_kit.core.settings import Settings


def input_count(settings: Settings, columns: int) -> int:
    """Tracks come with one more input: the share of them that is a gap."""
    return columns + (settings.inputs == "tracks")


class WindowBank:
    def __init__(self, clips: Iterable[Clip], settings: Settings, device: torch.device) -> None:
        recordings = {id(clip.inputs): clip.inputs for clip in clips}
        ends = np.cumsum([len(series) for series in recordings.values()])
        self._first = dict(zip(recordings, [0, *ends[:-1]], strict=True))
        self.inputs = input_count(settings, len(next(iter(recordings.values())).names))
        self._values = torch.empty(int(ends[-1]), self.inputs, device=device)
        for key, series in recordings.items():
            values = series.values
            if settings.inputs == "tracks":
                values = np.column_stack([values, np.isnan(values).mean(1, dtype=np.float32)])
            self._values[self._first[key] :][: len(values)] = torch.from_numpy(np.nan_to_num(values))
        self._steps = torch.arange(settings.window, device=device) - round(settings.window * (1 - settings.lookahead))

    def places(self, clips: Sequence[Clip]) -> Tensor:
        """[labels, 3]: for each of the clips' labels its step in the bank, and its recording's first and last step."""
        rows = []
        for clip in clips:
            steps = clip.inputs.step_at(clip.time_ms)
            bounds = np.broadcast_to([0, len(clip.inputs) - 1], (len(steps), 2))
            rows.append(np.column_stack([steps, bounds]) + self._first[id(clip.inputs)])
        return torch.from_numpy(np.concatenate(rows)).to(self._values.device)

    def cut(self, places: Tensor) -> Tensor:
        """[..., 3] to [..., window, inputs]. Beyond its ends a recording repeats its first or last step."""
        return self._values[torch.clamp(places[..., :1] + self._steps, places[..., 1:2], places[..., 2:])]
