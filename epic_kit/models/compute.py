"""Where a run's learners will run, and how many of them at once, settled before anything is written."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from importlib.util import find_spec

from threadpoolctl import threadpool_limits

from epic_kit.core.errors import EpicError
from epic_kit.core.progress import log
from epic_kit.core.settings import Settings
from epic_kit.models.learners import Compute, Learner
from epic_kit.models.own import packed
from epic_kit.models.transformer.memory import require_memory
from epic_kit.models.windows import input_names


def choose_compute(learners: Sequence[Learner], compute: Compute, columns: Sequence[str]) -> tuple[Compute, str, bool]:
    """`compute` with nothing left to `auto`; the reason; and whether a GPU or its kernels had to be passed over."""
    if compute.tensorboard and not find_spec("tensorboard"):
        raise EpicError("--tensorboard needs the extra of that name: pip install tensorboard")
    kinds = {learner.kind: learner.settings for learner in learners}
    names = ", ".join(learner.name for learner in learners)
    if compute.backend == "triton" and "transformer" not in kinds:
        raise EpicError(f"--backend triton was asked for, but only the Transformer has kernels, and not {names}.")
    if set(kinds) == {"regressor"}:
        if compute.device == "cuda":
            raise EpicError(f"--device cuda was asked for, but only networks use it, and not {names}.")
        return replace(compute, device="cpu"), "scikit-learn on the CPU.", False

    from epic_kit.models.transformer.backend import choose_backend

    if settings := kinds.get("transformer"):
        chosen = choose_backend(compute.device, compute.backend, settings, len(input_names(settings, columns)))
    else:  # a GPU on which PyTorch trains a small network rightly will do for any module
        chosen = choose_backend(compute.device, "torch", Settings(), inputs=1)
    compute = replace(compute, device=chosen.device.type, backend=chosen.name)  # type: ignore[arg-type]
    return compute, chosen.reason, chosen.stepped_down


def fitting_memory(
    learners: Sequence[Learner], columns: Sequence[str], targets: int, compute: Compute, processes: int
) -> tuple[Compute, int]:
    """`compute` and `processes`, lowered until the Transformer fits. It is an error if one member alone does not.

    Processes give way first, so that the members' batches are the same however many there are.
    """
    for learner in (learner for learner in learners if learner.kind == "transformer"):
        settings = learner.settings
        members = (
            min(compute.members_at_once or settings.members, settings.members) if settings.inputs == "tracks" else 1
        )
        shape = settings, len(input_names(settings, columns)), targets * learner.outputs_per_target, members
        if (fitting := require_memory(*shape, compute.device)) < members:
            compute, processes = replace(compute, members_at_once=fitting), 1
        while compute.device == "cpu" and processes > 1 and require_memory(*shape, "cpu", processes) < members:
            processes -= 1
    return compute, processes


def for_workers(learners: Sequence[Learner]) -> list[Learner]:
    """The learners as they can be sent to other processes; none if one of them cannot."""
    sent = [each if each.own is None else replace(each, own=packed(each.own)) for each in learners]
    for before, after in zip(learners, sent, strict=True):
        if before.own is not None and after.own is None:
            log.warning("The model %s cannot be sent to other processes, so the job uses one core.", before.name)
            return []
    return sent


def threads_for(learners: Iterable[Learner]) -> AbstractContextManager[None]:
    """Only a wide network gains from threads. A small one's wait for each other, and for long on a busy machine."""
    return nullcontext() if any(learner.wide for learner in learners) else one_thread()


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute as a worker does, since sums depend on the number of threads. It binds the libraries that are loaded."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):  # it has a BLAS built in, and would lift a limit on its first use
            stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.enter_context(threadpool_limits(1))
        if torch:
            torch.set_num_threads(1)
        yield
