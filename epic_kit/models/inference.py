"""Running saved members on clips."""

from collections.abc import Sequence

import numpy as np
import torch

from epic_kit.competition.layout import FoldId
from epic_kit.core.clips import Clip
from epic_kit.core.errors import EpicError
from epic_kit.evaluation.plan import output_count
from epic_kit.evaluation.run import Run
from epic_kit.io import store
from epic_kit.models.transformer.backend import Backend
from epic_kit.models.transformer.network import Network
from epic_kit.models.windows import WindowBank

CPU_WINDOWS, GPU_WINDOWS = 256, 8192  # of tracks in one pass, over all members: the CPU's fit its cache


def infer(run: Run, backend: Backend, fold_id: FoldId, clips: Sequence[Sequence[Clip]]) -> list[np.ndarray]:
    """Each member's outputs [labels, outputs] on its own clips."""
    run.require_same_tracks()
    settings = run.settings
    bank = WindowBank((clip for own in clips for clip in own), settings, backend.device)
    groups = [range(len(clips))] if settings.small else [range(member, member + 1) for member in range(len(clips))]
    outputs: list[np.ndarray] = []
    for members in groups:
        network = _load(run, backend, fold_id, members, bank.inputs)
        own = [bank.places(clips[member]) for member in members]
        places = torch.nn.utils.rnn.pad_sequence(own, batch_first=True)
        at_once = CPU_WINDOWS if backend.device.type == "cpu" else GPU_WINDOWS
        batch = max(1, at_once // len(members)) if settings.small else settings.batch
        with torch.inference_mode():
            values = torch.cat([network(bank.cut(part)) for part in places.split(batch, dim=1)], dim=1).cpu().numpy()
        outputs += [row[: len(wanted)].astype(float) for row, wanted in zip(values, own, strict=True)]
    if not all(np.isfinite(values).all() for values in outputs):
        raise EpicError(f"The network of {fold_id} gives predictions that are not finite: its inputs overflow it.")
    return outputs


def _load(run: Run, backend: Backend, fold_id: FoldId, members: Sequence[int], inputs: int) -> Network:
    saved = [store.load(run.member_path(fold_id, member))[0] for member in members]
    network = Network(run.settings, inputs, output_count(run.settings), members, backend.name)
    network.load_state_dict({name: torch.from_numpy(np.stack([own[name] for own in saved])) for name in saved[0]})
    return network.to(backend.device)
