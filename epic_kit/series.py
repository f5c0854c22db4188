"""Signals on a regular clock."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Series:
    """Named columns sampled at one rate: a recording's sensors, or the tracks made from them. NaN marks a gap."""

    start_ms: float
    rate_hz: float
    names: tuple[str, ...]
    values: np.ndarray  # [steps, len(names)] float32, in either memory order

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[:, self.names.index(name)]

    @property
    def time_ms(self) -> np.ndarray:
        return self.start_ms + np.arange(len(self)) * (1000 / self.rate_hz)
