"""Networks as learners: one training loop, with checkpoints, for the Transformer and for users' modules."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from epic_kit.core.clips import Clip
from epic_kit.core.errors import EpicError
from epic_kit.core.files import digest
from epic_kit.core.progress import log
from epic_kit.core.settings import Settings
from epic_kit.io import store
from epic_kit.models.batches import Batches, Cutter
from epic_kit.models.journal import Journal
from epic_kit.models.learners import TRANSFORMER, Compute, Member, require_finite
from epic_kit.models.transformer.backend import Backend, choose_backend
from epic_kit.models.transformer.network import Network
from epic_kit.models.transformer.step import Batch, Stepper
from epic_kit.models.windows import WindowBank

STRETCH = 20  # steps between looks at the loss, which make the host wait for the device
CHECKPOINT_S = 60.0
CHECKPOINT_SHARE = 0.05  # of the time, at most: a paper preset's checkpoint has gigabytes
CPU_WINDOWS, GPU_WINDOWS = 512, 8192  # of tracks in one pass, over all members: the CPU's fit its cache

Forward = Callable[[Tensor], Tensor]  # from windows [members, batch, steps, inputs] to [members, batch, outputs]


class Steps(Protocol):
    """Trains a group of members. Its `state` has their weights under `network.`, with the member as first axis."""

    steps_done: int

    def step(self, picks: Tensor) -> Tensor: ...
    def state(self) -> dict[str, Tensor]: ...
    def restore(self, state: Mapping[str, Tensor]) -> None: ...


class Neural(ABC):
    together = False  # whether members can run as one batch
    first_loss_fault = "the inputs overflow the network. Set normalise=true"

    def __init__(self, name: str, settings: Settings, outputs: int, compute: Compute) -> None:
        self.name, self.settings, self.outputs, self.compute = name, settings, outputs, compute

    @abstractmethod
    def backend(self, inputs: int) -> Backend: ...

    @abstractmethod
    def stepper(self, backend: Backend, inputs: int, seeds: Sequence[int], batch: Batch) -> Steps: ...

    @abstractmethod
    def network(
        self, backend: Backend, inputs: int, seeds: Sequence[int], weights: Mapping[str, Tensor]
    ) -> Forward: ...

    def fit(self, members: Sequence[Member]) -> None:
        size = (self.compute.members_at_once or len(members)) if self.together else 1
        for first in range(0, len(members), size):
            self._fit_group(members[first : first + size])

    def predict(self, paths: Sequence[Path], wanted: Sequence[Sequence[Clip]]) -> list[np.ndarray]:
        bank = WindowBank((clip for clips in wanted for clip in clips), self.settings)
        backend = self.backend(bank.values.shape[1])
        cutter = Cutter(bank, backend.device)
        size = len(paths) if self.together else 1
        at_once = CPU_WINDOWS if backend.device.type == "cpu" else GPU_WINDOWS
        batch = max(1, at_once // size) if self.settings.inputs == "tracks" else self.settings.batch
        outputs: list[np.ndarray] = []
        for first in range(0, len(paths), size):
            saved, facts = zip(*map(store.load, paths[first : first + size]), strict=True)
            weights = {name: torch.from_numpy(np.stack([own[name] for own in saved])) for name in saved[0]}
            network = self.network(backend, bank.values.shape[1], [own["seed"] for own in facts], weights)
            own = [torch.from_numpy(bank.places(clips)) for clips in wanted[first : first + size]]
            places = torch.nn.utils.rnn.pad_sequence(own, batch_first=True).to(backend.device)
            with torch.inference_mode():
                values = torch.cat([network(cutter(part)) for part in places.split(batch, dim=1)], dim=1).cpu().numpy()
            outputs += [row[: len(asked)].astype(float) for row, asked in zip(values, own, strict=True)]
        return [require_finite(rows, self.name) for rows in outputs]

    def _fit_group(self, members: Sequence[Member]) -> None:
        """A group too large for the GPU is halved."""
        if all(member.path.exists() for member in members):
            return None
        try:
            return self._train(members)
        except torch.OutOfMemoryError:
            if len(members) == 1:
                raise EpicError(
                    f"The GPU has too little memory for {members[0].name} alone. Lower batch or width."
                ) from None
        torch.cuda.empty_cache()  # outside the handler, whose traceback holds the tensors
        log.info("The GPU has too little memory for %d members at once; halving the group.", len(members))
        self._fit_group(members[: len(members) // 2])
        return self._fit_group(members[len(members) // 2 :])

    def _train(self, members: Sequence[Member]) -> None:
        settings, seeds = self.settings, [member.seed for member in members]
        examples = [member.examples() for member in members]
        bank = WindowBank((clip for own in examples for clip in own.clips), settings)
        backend = self.backend(inputs := bank.values.shape[1])
        batches = Batches(bank, examples, seeds, settings, backend.device)
        stepper = self.stepper(backend, inputs, seeds, batches)
        group = digest(",".join(member.name + member.path.name for member in members).encode())[:16]
        checkpoint = members[0].path.with_name(f"checkpoint_{group}.safetensors")
        losses = np.zeros((settings.steps, len(members)), np.float32)
        if checkpoint.exists():
            arrays, _ = store.load(checkpoint)
            losses = arrays.pop("losses")
            stepper.restore({name: torch.from_numpy(array) for name, array in arrays.items()})
            log.warning("Resuming %s from step %d.", members[0].name, stepper.steps_done)

        with ExitStack() as stack:
            paths = (member.path.with_suffix(".jsonl") for member in members)
            journals = [stack.enter_context(closing(Journal(p, settings, self.compute.tensorboard))) for p in paths]
            written, due = 0, time.monotonic() + CHECKPOINT_S
            stretch = STRETCH if backend.device.type == "cuda" or settings.inputs == "tracks" else 1
            while (first := stepper.steps_done) < settings.steps:
                picks = batches.picks(range(first, min(first + stretch, settings.steps)))
                losses[first : first + len(picks)] = torch.stack([stepper.step(each) for each in picks]).cpu().numpy()
                self._require_finite(members, losses[first : stepper.steps_done], first)
                for journal, own in zip(journals, losses[written : stepper.steps_done].T, strict=True):
                    journal.extend(own.tolist())
                written = stepper.steps_done
                if (now := time.monotonic()) >= due and written < settings.steps:
                    state = {name: tensor.numpy() for name, tensor in stepper.state().items()}
                    store.save(checkpoint, state | {"losses": losses}, {})
                    due = now + max(CHECKPOINT_S, (time.monotonic() - now) / CHECKPOINT_SHARE)
        _save(members, stepper.state(), backend)
        checkpoint.unlink(missing_ok=True)

    def _require_finite(self, members: Sequence[Member], losses: np.ndarray, first_step: int) -> None:
        if len(bad := np.argwhere(~np.isfinite(losses))):
            step, place = bad[0]
            cause = (
                f"training diverged. Lower learning_rate, now {self.settings.learning_rate:g}"
                if first_step + step
                else self.first_loss_fault
            )
            raise EpicError(
                f"The loss of {members[place].name} is {losses[step, place]} at step {first_step + step + 1}: {cause}."
            )


class Transformer(Neural):
    def __init__(self, settings: Settings, outputs: int, compute: Compute) -> None:
        super().__init__(TRANSFORMER, settings, outputs, compute)
        self.together = settings.inputs == "tracks"  # members that read raw signals are large

    def backend(self, inputs: int) -> Backend:
        return choose_backend(self.compute.device, self.compute.backend, self.settings, inputs)

    def stepper(self, backend: Backend, inputs: int, seeds: Sequence[int], batch: Batch) -> Steps:
        network = Network(self.settings, inputs, self.outputs, seeds, backend.name)
        return Stepper(network.to(backend.device), self.settings, batch)

    def network(self, backend: Backend, inputs: int, seeds: Sequence[int], weights: Mapping[str, Tensor]) -> Forward:
        network = Network(self.settings, inputs, self.outputs, seeds, backend.name)
        network.load_state_dict(weights)
        return network.to(backend.device)


def _save(members: Sequence[Member], state: Mapping[str, Tensor], backend: Backend) -> None:
    kept = {name.removeprefix("network."): x.numpy() for name, x in state.items() if name.startswith("network.")}
    for place, member in enumerate(members):
        weights = {name: array[place] for name, array in kept.items()}
        if any(np.isnan(array).any() for array in weights.values()):
            raise EpicError(f"The weights of {member.name} are not finite after the last step. Lower learning_rate.")
        store.save(member.path, weights, {"backend": backend.reason, "seed": member.seed})
