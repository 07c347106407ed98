"""What is timed: a recipe on a data set, in the very loader, net and step that training would have."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from convoy_workers.data.loader import Batch, TrainLoader
from convoy_workers.data.repetition import repeated
from convoy_workers.doctor.timing import ENDLESS, WARM_UP_STEPS
from convoy_workers.run_folder import RunFolder
from convoy_workers.storage import locate
from convoy_workers.training.config import TrainConfig
from convoy_workers.training.loop import Trainer
from convoy_workers.training.schedule import total_steps
from convoy_workers.world import World

LEAST_STEPS_IN_AN_EPOCH = 40
"""A smaller split is listed several times, so that it is read in blocks as long as a large one's."""
CPU_WORK_PER_STEP = 16 * 224**2
"""In pixels times the width squared. A larger share of a batch would keep a CPU busy for minutes."""


@dataclass(frozen=True)
class Subject:
    config: TrainConfig
    splits: dict[str, int]
    """The image counts that projections are for."""

    @property
    def steps(self) -> int:
        return total_steps(self.config.schedule, self._epoch_steps)

    @property
    def epochs(self) -> int:
        return -(-self.steps // self._epoch_steps)

    @property
    def _epoch_steps(self) -> int:
        return self.config.epoch_steps(self.splits["train"])

    def cut_for_cpus(self, workers: int) -> "Subject":
        model, optim = self.config.model, self.config.optim
        most = workers * max(2, int(CPU_WORK_PER_STEP / (model.crop * model.width) ** 2))
        smaller = optim.model_copy(update={"batch_size": min(optim.batch_size, most)})
        return replace(self, config=self.config.model_copy(update={"optim": smaller}))

    @contextmanager
    def trainer(self, world: World) -> Iterator[Trainer]:
        """From random weights, and compiled if the whole run would be."""
        config = self.config.model_copy(
            update={
                "init": self.config.init.model_copy(update={"warm_start": None}),
                "schedule": self.config.schedule.model_copy(update={"epochs": ENDLESS, "max_steps": self.steps}),
            }
        )
        with tempfile.TemporaryDirectory() as folder:
            yield Trainer(config, RunFolder(locate(folder)).attempt(1), world)


@contextmanager
def endless_batches(loader: TrainLoader, side: int) -> Iterator[Iterator[Batch]]:
    loader.split = repeated(loader.split, LEAST_STEPS_IN_AN_EPOCH * loader.batch_size)
    loader.crop_at = lambda step: side
    with closing(loader.batches(0, ENDLESS)) as batches:
        yield batches


def warm_up(trainer: Trainer, batch: Batch) -> None:
    """Compiles the net and chooses its kernels."""
    for _ in range(WARM_UP_STEPS):
        trainer.rehearse(batch)
