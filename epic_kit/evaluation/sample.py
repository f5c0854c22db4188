"""Some validation trials, kept in the run, to measure later what a prediction without some tracks is worth."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from epic_kit.core.clips import Clip
from epic_kit.core.series import Series
from epic_kit.evaluation.plan import Plan
from epic_kit.io import store

FILE = "sample.safetensors"
MOST_STEPS = 60_000  # of tracks: 3.3 hours


def save(plan: Plan, folder: Path) -> None:
    """Keep scaled tracks and labels, without the ids."""
    held = [(split, clip) for split, own in enumerate(plan.splits) for clip in own.held]
    steps = sum(len(clip.inputs) for _, clip in held)
    count = max(1, len(held) * min(steps, MOST_STEPS) // steps)
    arrays: store.Arrays = {}
    splits = []
    for place, chosen in enumerate(np.sort(np.random.default_rng(0).choice(len(held), count, replace=False))):
        split, clip = held[chosen]
        clip = clip.every(plan.settings.stride_s)
        parts = {"inputs": clip.inputs.values, "features": clip.features.values}
        arrays |= {f"{place}.{name}": values.astype(np.float16) for name, values in parts.items()}
        arrays[f"{place}.ratings"] = np.column_stack([clip.elapsed_ms, clip.labels])
        splits.append(split)
    facts = {"splits": splits, "rate_hz": clip.inputs.rate_hz, "tracks": clip.inputs.names}
    store.save(folder / FILE, arrays, facts | {"rated_once": clip.rated_once})


def load(folder: Path) -> dict[int, list[Clip]]:
    """The clips by their split."""
    arrays, facts = store.load(folder / FILE)
    clips: dict[int, list[Clip]] = {}
    for place, split in enumerate(facts["splits"]):
        inputs, features = (
            Series(0.0, facts["rate_hz"], tuple(facts["tracks"]), arrays[f"{place}.{name}"].astype(np.float32))
            for name in ("inputs", "features")
        )
        ratings = arrays[f"{place}.ratings"]
        clip = Clip("", "", str(place), inputs, features, ratings[:, 0], ratings[:, 1:], facts["rated_once"])
        clips.setdefault(split, []).append(clip)
    return clips


def without(clip: Clip, tracks: Sequence[str]) -> Clip:
    """As it would be had these tracks been gaps throughout."""
    hidden = np.isin(clip.inputs.names, tracks)
    inputs = replace(clip.inputs, values=np.where(hidden, np.nan, clip.inputs.values))
    features = replace(clip.features, values=np.where(np.tile(hidden, 2), 0, clip.features.values))
    return replace(clip, inputs=inputs, features=features)
