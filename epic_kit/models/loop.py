"""Training a group of members as one batched model, with checkpoints."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import xxhash

from epic_kit.core.errors import EpicError
from epic_kit.core.progress import log
from epic_kit.evaluation.plan import Member, output_count
from epic_kit.evaluation.run import Run, library_versions
from epic_kit.io import store
from epic_kit.models.journal import Journal
from epic_kit.models.transformer.backend import Backend
from epic_kit.models.transformer.network import Network
from epic_kit.models.transformer.step import Stepper
from epic_kit.models.windows import WindowBank

STRETCH = 25  # steps between looks at the loss, which make the host wait for the device
CHECKPOINT_S = 60.0
CHECKPOINT_SHARE = 0.05  # of the time, at most: a paper preset's checkpoint has gigabytes


@dataclass(frozen=True)
class Trainer:
    run: Run
    backend: Backend
    tensorboard: bool
    advance: Callable[[float], None]  # in folds

    def train(self, members: Sequence[Member]) -> None:
        """Leave every member's weights in the run folder. A group too large for the GPU is halved."""
        if all(self._path(member).exists() for member in members):
            return self._advance(members, self.run.settings.steps)
        try:
            return self._train_together(members)
        except torch.OutOfMemoryError:
            if len(members) == 1:
                raise EpicError(
                    f"The GPU has too little memory for {members[0]} alone. Lower batch or width."
                ) from None
        torch.cuda.empty_cache()  # outside the handler, whose traceback holds the tensors
        log.info("The GPU has too little memory for %d members at once; halving the group.", len(members))
        self.train(members[: len(members) // 2])
        self.train(members[len(members) // 2 :])

    def _train_together(self, members: Sequence[Member]) -> None:
        settings, device = self.run.settings, self.backend.device
        clips, of_member = zip(*(member.lessons() for member in members), strict=True)
        everyone = [clip for own in clips for clip in own]
        bank = WindowBank(everyone, settings, device)
        places, targets = bank.places(everyone), torch.from_numpy(np.concatenate(of_member)).to(device)
        ends = np.cumsum([0, *map(len, of_member)])
        seeds = [member.seed for member in members]
        network = Network(settings, bank.inputs, output_count(settings), seeds, self.backend.name).to(device)
        stepper = Stepper(network, settings, lambda picks: (bank.cut(places[picks]), targets[picks]))
        losses = self._resume(members, stepper)
        self._advance(members, stepper.steps_done)

        with ExitStack() as stack:
            paths = (self.run.log_path(member.plan.id, member.index) for member in members)
            journals = [stack.enter_context(closing(Journal(path, settings, self.tensorboard))) for path in paths]
            written, due = 0, time.monotonic() + CHECKPOINT_S
            while (first := stepper.steps_done) < settings.steps:
                shape = min(STRETCH, settings.steps - first), settings.batch
                draws = [
                    np.random.default_rng([seed, first]).integers(ends[place], ends[place + 1], shape)
                    for place, seed in enumerate(seeds)
                ]
                stretch = []
                for picks in torch.from_numpy(np.stack(draws, axis=1)).to(device):
                    stretch.append(stepper.step(picks))
                    self._advance(members, 1)
                losses[first : stepper.steps_done] = torch.stack(stretch).cpu().numpy()
                _require_finite(members, losses[first : stepper.steps_done], first)
                for journal, own in zip(journals, losses[written : stepper.steps_done].T, strict=True):
                    journal.extend(own.tolist())
                written = stepper.steps_done
                if (now := time.monotonic()) >= due and written < settings.steps:
                    state = {name: tensor.numpy() for name, tensor in stepper.state().items()}
                    store.save(self._checkpoint(members), state | {"losses": losses}, {})
                    due = now + max(CHECKPOINT_S, (time.monotonic() - now) / CHECKPOINT_SHARE)
        self._keep(members, network)

    def _resume(self, members: Sequence[Member], stepper: Stepper) -> np.ndarray:
        """Restore the group's checkpoint, if it has one, and return its losses [steps, members]."""
        if not (path := self._checkpoint(members)).exists():
            return np.zeros((self.run.settings.steps, len(members)), np.float32)
        arrays, _ = store.load(path)
        stepper.restore({name: torch.from_numpy(array) for name, array in arrays.items()})
        log.info("Resuming %s from step %d.", members[0].plan.id, stepper.steps_done)
        return arrays["losses"]

    def _keep(self, members: Sequence[Member], network: Network) -> None:
        state = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
        facts = {"backend": self.backend.reason, "versions": library_versions()}
        for place, member in enumerate(members):
            weights = {name: array[place] for name, array in state.items()}
            if not all(np.isfinite(array).all() for array in weights.values()):
                raise EpicError(f"The weights of {member} are not finite after the last step. Lower learning_rate.")
            store.save(self._path(member), weights, facts | {"seed": member.seed})
        self._checkpoint(members).unlink(missing_ok=True)

    def _advance(self, members: Sequence[Member], steps: int) -> None:
        self.advance(sum(1 / len(member.plan.members) for member in members) * steps / self.run.settings.steps)

    def _path(self, member: Member) -> Path:
        return self.run.member_path(member.plan.id, member.index)

    def _checkpoint(self, members: Sequence[Member]) -> Path:
        group = xxhash.xxh3_64_hexdigest(",".join(map(str, members)).encode())
        return self.run.fold_folder(members[0].plan.id) / f"checkpoint_{group}.safetensors"


def _require_finite(members: Sequence[Member], losses: np.ndarray, first_step: int) -> None:
    if len(bad := np.argwhere(~np.isfinite(losses))):
        step, place = bad[0]
        settings = members[place].plan.settings
        cause = (
            f"training diverged. Lower learning_rate, now {settings.learning_rate:g}"
            if first_step + step
            else "the inputs overflow the network. Set normalise=true"
        )
        raise EpicError(
            f"The loss of {members[place]} is {losses[step, place]} at step {first_step + step + 1}: {cause}, "
            "and train into another --run-dir."
        )
