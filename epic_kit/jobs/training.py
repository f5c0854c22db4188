"""`train`: from a data folder to a finished run."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epic_kit.competition.layout import Fold, FoldId, find_folds
from epic_kit.competition.load import FoldData, load_folds
from epic_kit.core.constants import DEFAULT_RUN, BackendName, Device
from epic_kit.core.errors import EpicError
from epic_kit.core.progress import log, progress
from epic_kit.core.settings import Settings, resolve_settings
from epic_kit.evaluation.fold import conclude
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.plan import Plan, require_validation
from epic_kit.evaluation.ranks import joined
from epic_kit.evaluation.run import Run, exclusive, started_folds
from epic_kit.evaluation.summary import Summary, summarise
from epic_kit.io import store
from epic_kit.models.journal import require_tensorboard
from epic_kit.models.loop import Trainer
from epic_kit.models.transformer.backend import Backend, choose_backend
from epic_kit.models.windows import input_count


@dataclass(frozen=True)
class Training:
    run_dir: Path
    settings: Settings
    folds: list[str]  # that were asked for, all finished
    validation: Summary


def train(
    data: Path | str,
    run_dir: Path | str = DEFAULT_RUN,
    *,
    scenario: int | None = None,
    fold: int | None = None,
    preset: str | None = None,
    config: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Device = "auto",
    backend: BackendName = "auto",
    members_at_once: int | None = None,
    tensorboard: bool = False,
) -> Training:
    """Train, validate and blend every fold of `scenario` (None for all) that `run_dir` has not finished.

    `settings` override the TOML file `config`, which overrides `preset`. Under `torchrun` the ranks share the folds.
    """
    data, run_dir = Path(data), Path(run_dir)
    chosen = resolve_settings(preset, Path(config) if config else None, settings)
    if tensorboard:
        require_tensorboard()
    wanted = find_folds(data, scenario, fold)
    root = wanted[0].train.absolute().parents[len(Path(wanted[0].id.path).parts)].resolve()
    if run_dir.resolve().is_relative_to(root):
        raise EpicError(f"The run folder {run_dir} lies inside the data folder {root}. Name another with --run-dir.")

    with joined() as ranks, ExitStack() as stack:
        choose_backend(device, backend, chosen, inputs=1)  # refuse what cannot be had before reading any data
        loaded: dict[FoldId, FoldData] = {}

        def prepare() -> list[FoldId]:
            stack.enter_context(exclusive(run_dir))
            # Folds that the run already has are read too, to prove that this is the same data.
            started = started_folds(run_dir)
            folds = [each for each in find_folds(data) if each in wanted or each.id in started]
            loaded.update((each.id, each) for each in load_folds(folds, chosen.inputs, chosen.channels))
            resolved = chosen.model_copy(update={"channels": loaded[wanted[0].id].sensors})
            for each in wanted:
                require_validation(loaded[each.id])
            run = Run.claim(run_dir, resolved, data, [*loaded.values()])
            return [each.id for each in wanted if not _finished(run, each.id)]

        pending = ranks.by_first(prepare)
        run = Run.open(run_dir)
        resolved = run.settings
        if ranks.rank == 0 and len(pending) < len(wanted):
            log.info("%d of %d folds are finished already.", len(wanted) - len(pending), len(wanted))
        mine = pending[ranks.rank :: ranks.count]
        folds = [loaded[each] for each in mine] if ranks.rank == 0 else _reload(run, data, wanted, mine)
        if folds:
            inputs = input_count(resolved, len(folds[0].train[0].inputs.names))
            engine = choose_backend(device, backend, resolved, inputs)
            log.info("%sBack end: %s", f"Rank {ranks.rank}. " * (ranks.count > 1), engine.reason)
            log.info("Training %s on %s.", _count(len(folds), "fold"), ", ".join(resolved.channels))
            _train_folds(run, engine, folds, members_at_once, tensorboard)
        ranks.wait()
        summary = ranks.by_first(
            lambda: summarise({each.id: Outcome.load(run.outcome_path(each.id)) for each in wanted}, resolved)
        )
    return Training(run_dir, resolved, [each.id.path for each in wanted], summary)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _finished(run: Run, fold_id: FoldId) -> bool:
    """Whether all the fold's files are there. One that is damaged is named."""
    if not run.outcome_path(fold_id).exists():
        return False
    members = range(len(Outcome.load(run.outcome_path(fold_id)).held))
    paths = [path for member in members if (path := run.member_path(fold_id, member)).exists()]
    for path in paths:
        store.load(path)
    return len(paths) == len(members)


def _reload(run: Run, data: Path, wanted: Sequence[Fold], mine: Sequence[FoldId]) -> list[FoldData]:
    if not mine:
        return []
    folds = load_folds([fold for fold in wanted if fold.id in mine], run.settings.inputs, run.settings.channels)
    run.verify(data, folds)
    return folds


def _batches(folds: Sequence[FoldData], settings: Settings, backend: Backend) -> list[Sequence[FoldData]]:
    """A GPU takes the small members of all folds at once; a CPU is quickest a fold at a time."""
    return [folds] if settings.small and backend.device.type == "cuda" else [[fold] for fold in folds]


def _train_folds(
    run: Run, backend: Backend, folds: Sequence[FoldData], members_at_once: int | None, tensorboard: bool
) -> None:
    settings = run.settings
    with progress("Training", len(folds)) as advance:
        trainer = Trainer(run, backend, tensorboard, advance)
        for batch in _batches(folds, settings, backend):
            plans = [Plan(fold, settings) for fold in batch]
            members = [member for plan in plans for member in plan.members]
            size = members_at_once or (len(members) if settings.small else 1)
            for first in range(0, len(members), size):
                trainer.train(members[first : first + size])
            for plan in plans:
                conclude(run, backend, plan).save(run.outcome_path(plan.id))
                for unused in run.fold_folder(plan.id).glob("checkpoint_*.safetensors"):
                    unused.unlink()
