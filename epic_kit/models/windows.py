"""What a learner sees around a moment: a window of steps for a network, its summary features for a regressor."""

from collections.abc import Iterable, Sequence

import numpy as np

from epic_kit.core.clips import Clip
from epic_kit.core.settings import Settings
from epic_kit.signals.scaling import means_around


def input_names(settings: Settings, columns: Sequence[str]) -> list[str]:
    """The inputs of a window on these tracks or sensors. Tracks come with one more: the share that is a gap."""
    if settings.inputs == "raw":
        return list(columns)
    restlessness = [f"{name}_restlessness" for name in columns] if settings.restlessness else []
    return [*columns, *restlessness, "gaps"]


def summary_features(clips: Sequence[Clip], settings: Settings) -> np.ndarray:
    """[labels, spans * features]: the mean of each window feature over each of the spans around a label."""
    rows = []
    for clip in clips:
        reach = (np.array(settings.spans_s) * clip.features.rate_hz / 2).astype(int)
        means = means_around(np.nan_to_num(clip.features.values), clip.features.step_at(clip.time_ms)[:, None], reach)
        rows.append(means.reshape(len(means), -1))
    return np.concatenate(rows)


def presence(clip: Clip, settings: Settings) -> np.ndarray:
    """[labels], from 0 to 1: it falls once over half of the window around a label has no signal at all."""
    if not np.isnan(values := clip.inputs.values).any():
        return np.ones(len(clip.time_ms))
    alive = np.isfinite(values).any(1, keepdims=True)
    return (2 * means_around(alive, clip.inputs.step_at(clip.time_ms), settings.window // 2)[:, 0]).clip(max=1)


class WindowBank:
    """Recordings laid end to end, once, so that windows can be cut wherever the bank is kept."""

    def __init__(self, clips: Iterable[Clip], settings: Settings) -> None:
        recordings = {id(clip.inputs): clip for clip in clips}
        ends = np.cumsum([len(clip.inputs) for clip in recordings.values()])
        self._first = dict(zip(recordings, [0, *ends[:-1]], strict=True))
        self.columns = next(iter(recordings.values())).inputs.names
        self.values = np.empty((ends[-1], len(input_names(settings, self.columns))), np.float32)
        for key, clip in recordings.items():
            values = clip.inputs.values
            if settings.inputs == "tracks":
                gaps = np.isnan(values).mean(1, dtype=np.float32)
                values = np.column_stack([clip.features.values if settings.restlessness else values, gaps])
            self.values[self._first[key] :][: len(values)] = np.nan_to_num(values)
        self.steps = np.arange(settings.window) - round(settings.window * (1 - settings.lookahead))

    def places(self, clips: Sequence[Clip]) -> np.ndarray:
        """[labels, 3]: for each of the clips' labels its step in the bank, and its recording's first and last step."""
        rows = []
        for clip in clips:
            steps = clip.inputs.step_at(clip.time_ms)
            bounds = np.broadcast_to([0, len(clip.inputs) - 1], (len(steps), 2))
            rows.append(np.column_stack([steps, bounds]) + self._first[id(clip.inputs)])
        return np.concatenate(rows)


def window_rows(places, steps):  # type: ignore[no-untyped-def]
    """Places [..., 3] to the bank's rows [..., window], as arrays or as tensors. A recording repeats its ends."""
    return (places[..., :1] + steps).clip(places[..., 1:2], places[..., 2:])
