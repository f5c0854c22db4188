"""The processes of a `torchrun` job. Without it there is one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from epic_kit.core.errors import EpicError

LONGEST_WAIT = timedelta(days=30)  # a rank with little to do waits for the others; a dead one is noticed at once

Result = TypeVar("Result")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    def by_first(self, work: Callable[[], Result]) -> Result:
        """Do `work` on the first rank, and give every rank its result or its error."""
        if self.count == 1:
            return work()
        message: list[Any] = [None, None]
        if self.rank == 0:
            try:
                message[0] = work()
            except (EpicError, OSError) as error:
                message[1] = str(error)
        with _peers() as distributed:
            distributed.broadcast_object_list(message)
        if message[1]:
            raise EpicError(message[1])
        return message[0]

    def wait(self) -> None:
        if self.count > 1:
            with _peers() as distributed:
                distributed.barrier()


@contextmanager
def joined() -> Iterator[Ranks]:
    """Join the job that the environment describes. Ranks exchange a few messages and no tensors, so Gloo serves."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Ranks()
        return
    import torch
    from torch import distributed

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    distributed.init_process_group("gloo", timeout=LONGEST_WAIT)
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


@contextmanager
def _peers() -> Iterator[Any]:
    from torch import distributed

    try:
        yield distributed
    except RuntimeError as error:
        raise EpicError("Another rank of this job has stopped. The same command resumes the run.") from error
