"""A simulated person watching a video: what they feel, and the eight sensors that follow from it."""

from dataclasses import dataclass

import numpy as np

from epic_kit.core.constants import HIGHEST, LABEL_STEP_MS, LOWEST, NEUTRAL, SENSORS

LABEL_HZ = 1000 // LABEL_STEP_MS
ONSET_S = 12  # how quickly a video takes effect


@dataclass(frozen=True)
class Person:
    """Resting levels near CASE's, and habits of rating."""

    rating_bias: np.ndarray  # [2] valence, arousal
    reactivity: float
    heart_bpm: float
    breaths_bpm: float
    conductance_us: float
    skin_c: float
    emg_offsets: np.ndarray  # [3]

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Person":
        return cls(
            rating_bias=rng.normal(0, 0.3, 2),
            reactivity=rng.uniform(0.7, 1.3),
            heart_bpm=rng.uniform(60, 85),
            breaths_bpm=rng.uniform(12, 18),
            conductance_us=rng.uniform(4, 30),
            skin_c=rng.uniform(28, 34),
            emg_offsets=rng.uniform(6, 9, 3),
        )


def drift(rng: np.random.Generator, steps: int, period_s: float) -> np.ndarray:
    """Smooth noise at the labels' rate, with a standard deviation of about 1."""
    time_s = np.arange(steps)[:, None] / LABEL_HZ
    periods_s = period_s * rng.uniform(0.5, 2, 8)
    return np.sin(2 * np.pi * (time_s / periods_s + rng.random(8))).sum(axis=1) / 2


def ratings(rng: np.random.Generator, person: Person, plot: np.ndarray) -> np.ndarray:
    """Valence and arousal [steps, 2], for a video whose average effect, as a distance from neutral, is `plot`."""
    steps = len(plot)
    onset = 1 - np.exp(-np.arange(steps)[:, None] / (ONSET_S * LABEL_HZ))
    own = rng.normal(0, 0.5, 2) + 0.25 * np.column_stack([drift(rng, steps, 90), drift(rng, steps, 90)])
    return np.clip(NEUTRAL + onset * (person.reactivity * plot + person.rating_bias + own), LOWEST, HIGHEST)


def sensors(rng: np.random.Generator, person: Person, felt: np.ndarray, rate_hz: int) -> dict[str, np.ndarray]:
    """The sensors at `rate_hz` over the span of `felt`, the ratings [steps, 2]."""
    steps = len(felt)
    valence, arousal = (felt - NEUTRAL).T
    slow_s = np.arange(steps) / LABEL_HZ
    time_s = np.arange((steps - 1) * rate_hz // LABEL_HZ + 1) / rate_hz

    def fast(slow: np.ndarray) -> np.ndarray:
        return np.interp(time_s, slow_s, slow)

    def cycles(per_minute: np.ndarray) -> np.ndarray:
        return rng.random() + np.cumsum(per_minute) / (60 * LABEL_HZ)

    def muscle(which: int, effort: np.ndarray) -> np.ndarray:
        return fast(person.emg_offsets[which] + np.logaddexp(0, effort + 0.6 * drift(rng, steps, 5)))

    breath = np.sin(2 * np.pi * cycles(person.breaths_bpm + 0.7 * arousal + 0.8 * drift(rng, steps, 30)))
    heart_bpm = person.heart_bpm + 2.5 * arousal + 2 * breath + 1.5 * drift(rng, steps, 15)
    beat_phase = fast(cycles(heart_bpm)) % 1

    def beat(*waves: tuple[float, float, float]) -> np.ndarray:
        """One shape per heartbeat: a sum of bells, each with a height, and a centre and a width in beats."""
        phase = np.linspace(0, 1, 1024)
        shape = sum(height * np.exp(-0.5 * ((phase - centre) / width) ** 2) for height, centre, width in waves)
        return np.interp(beat_phase, phase, shape)

    # Sweat comes in bursts, more often when aroused; each rises in a second and fades in several.
    bursts = (rng.random(steps) < 0.12 * np.exp(0.55 * arousal) / LABEL_HZ) * rng.uniform(0.3, 1, steps)
    response = np.exp(-slow_s[: 30 * LABEL_HZ] / 4) - np.exp(-slow_s[: 30 * LABEL_HZ] / 0.75)
    sweat = 0.06 * np.convolve(bursts, response)[:steps] + 0.04 * arousal + 0.02 * drift(rng, steps, 120)

    clean = (
        0.8 + beat((0.07, 0.08, 0.025), (0.9, 0.25, 0.014), (-0.25, 0.29, 0.014), (0.2, 0.55, 0.05)),
        35 + fast(1 - 0.06 * arousal) * beat((3.4, 0.5, 0.09), (1.0, 0.76, 0.07)),
        fast(person.conductance_us * (1 + sweat)),
        fast(32 + (2 + 0.1 * arousal) * breath),
        fast(person.skin_c - 4e-4 * np.cumsum(arousal) / LABEL_HZ + 0.03 * drift(rng, steps, 150)),
        muscle(0, 1.2 * valence - 1),
        muscle(1, -0.9 * valence - 0.5),
        muscle(2, 0.3 * arousal - 0.5),
    )
    noise = (0.01, 0.05, 0.01, 0.02, 0.005, 0.08, 0.08, 0.08)
    return {
        name: signal + scale * rng.standard_normal(len(signal), np.float32)
        for name, signal, scale in zip(SENSORS, clean, noise, strict=True)
    }
