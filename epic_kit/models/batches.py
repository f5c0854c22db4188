"""A network's batches, cut and augmented on its device, from draws that depend only on a member's seed and step."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from epic_kit.core.settings import Settings
from epic_kit.models.learners import Examples
from epic_kit.models.windows import WindowBank, window_rows


class Cutter:
    """From places [..., 3] to windows [..., window, inputs]."""

    def __init__(self, bank: WindowBank, device: torch.device) -> None:
        self._values, self._steps = (torch.from_numpy(array).to(device) for array in (bank.values, bank.steps))

    def __call__(self, places: Tensor) -> Tensor:
        return torch.nn.functional.embedding(window_rows(places, self._steps), self._values)


class Batches:
    """A step's picks [members, batch, 3] name an example, a second one to mix into it, and a row of random numbers."""

    def __init__(
        self,
        bank: WindowBank,
        examples: Sequence[Examples],
        seeds: Sequence[int],
        settings: Settings,
        device: torch.device,
    ) -> None:
        self._settings, self._seeds, self._device, self._cut = settings, seeds, device, Cutter(bank, device)
        self._ends = np.cumsum([0, *(len(own.targets) for own in examples)])
        self._places = torch.from_numpy(bank.places([clip for own in examples for clip in own.clips])).to(device)
        self._targets = torch.from_numpy(np.concatenate([own.targets for own in examples])).to(device)
        tables = [
            _augmentations(seed, len(own.targets), len(bank.columns), bank.values.shape[1], settings)
            for seed, own in zip(seeds, examples, strict=True)
        ]
        self._mix, self._gain, self._shift = (
            torch.from_numpy(np.concatenate(parts, dtype=np.float32)).to(device) for parts in zip(*tables, strict=True)
        )

    def picks(self, steps: Sequence[int]) -> Tensor:
        """[steps, members, batch, 3]"""
        shape = self._settings.batch, 3
        draws = [
            [
                np.random.default_rng([seed, step]).integers(self._ends[at], self._ends[at + 1], shape)
                for at, seed in enumerate(self._seeds)
            ]
            for step in steps
        ]
        return torch.from_numpy(np.array(draws)).to(self._device)

    def __call__(self, picks: Tensor) -> tuple[Tensor, Tensor]:
        first, second, row = picks.unbind(-1)
        windows, targets = self._cut(self._places[first]), self._targets[first]
        if self._settings.mixup:
            windows = windows.lerp_(self._cut(self._places[second]), self._mix[row][..., None])
            targets = targets.lerp(self._targets[second], self._mix[row])
        if self._settings.input_noise or self._settings.track_dropout:
            windows = torch.addcmul(self._shift[row][..., None, :], windows, self._gain[row][..., None, :])
        return windows, targets


def _augmentations(seed: int, rows: int, tracks: int, inputs: int, settings: Settings) -> tuple[np.ndarray, ...]:
    """The share of a second example [rows, 1], then each input's gain and shift [rows, inputs].

    The noise is the same throughout a window, since pooling would average any other away. A dropped track looks
    like a gap: it is 0, with its restlessness, and counts among the gaps.
    """
    rng = np.random.default_rng(seed)
    kept = rng.random((rows, tracks)) >= settings.track_dropout
    gain = np.tile(kept, inputs // tracks + 1)[:, :inputs].astype(float)
    shift = gain * rng.normal(0, settings.input_noise, gain.shape)
    if settings.inputs == "tracks":
        gain[:, -1], shift[:, -1] = kept.mean(1), 1 - kept.mean(1)
    return settings.mixup * rng.random((rows, 1)), gain, shift
