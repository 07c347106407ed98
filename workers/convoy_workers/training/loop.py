"""The training loop. Every rank runs it, and all of them take each decision at the same step."""

import math
import time
from contextlib import closing, nullcontext
from typing import cast

import torch

from convoy_workers.data.augmentation import Augmentation
from convoy_workers.data.loader import Batch, TrainLoader
from convoy_workers.data.manifest import PackedSplit, open_dataset
from convoy_workers.data.order import lanes_of_rank
from convoy_workers.data.subsets import training_splits
from convoy_workers.detection.region_training import RegionTraining
from convoy_workers.detection.window_training import WindowTraining
from convoy_workers.evaluation.posteriors import Member
from convoy_workers.evaluation.results import Tally
from convoy_workers.evaluation.scoring import score_split
from convoy_workers.localization.training import BoxRegression
from convoy_workers.models.net import Net
from convoy_workers.models.weights import read_card
from convoy_workers.progress import Monitor
from convoy_workers.run_folder import AttemptFolder, Outcome, StopRequest
from convoy_workers.task_scores import METRIC_NAMES, TaskScore
from convoy_workers.training import health, schedule
from convoy_workers.training.box_task import BoxTask
from convoy_workers.training.checkpoints import MOMENTUM_FILE, TRAINED_FILE, WEIGHTS_FILE, CheckpointRecord
from convoy_workers.training.config import TrainConfig
from convoy_workers.training.pace import Pace
from convoy_workers.training.recorder import Recorder, Tensors
from convoy_workers.training.result import Result
from convoy_workers.training.start import find_start, model_card
from convoy_workers.training.step import Stepper
from convoy_workers.training.stuck import StuckWatch
from convoy_workers.world import World

PREEMPTED = StopRequest(why="A worker or its node is being shut down", resume="at once")
BOX_TASKS: dict[str, type[BoxTask]] = {
    "vgg-boxes": BoxRegression,
    "overfeat-boxes": BoxRegression,
    "windows": WindowTraining,
    "regions": RegionTraining,
}


def train(config: TrainConfig, attempt: AttemptFolder, world: World) -> Outcome:
    return Trainer(config, attempt, world).run()


class Trainer:
    def __init__(self, config: TrainConfig, attempt: AttemptFolder, world: World) -> None:
        self.config, self.world = config, world
        dataset = open_dataset(config.data)
        warm_start = read_card(attempt.run.input_weights()) if config.init.warm_start else None
        self.card = model_card(config, dataset, warm_start)
        train_split, self.val_split = training_splits(dataset, config.subset, config.model.task)
        self.task, augment, side = None, config.augment, config.model.crop
        if config.model.head in BOX_TASKS:
            self.task = BOX_TASKS[config.model.head](config, self.card, train_split, attempt.run, world)
            self.card, side = self.task.card, self.task.side
            augment = augment.model_copy(update={"scale": tuple(max(side, end) for end in augment.scale)})
        self.loader = TrainLoader(
            train_split,
            Augmentation(augment, side, dataset.manifest),
            config.optim.batch_size,
            config.seed,
            lanes_of_rank(config.optim.batch_size, world.rank, world.size),
            config.compute.decode_threads or world.decode_threads,
            pin_memory=world.on_gpu,
            examples=self.task,
        )
        self.epoch_steps = self.loader.steps_per_epoch
        self.last_step = schedule.total_steps(config.schedule, self.epoch_steps)

        start = find_start(config, self.card, attempt, world)
        self.state = start.state
        self.stepper = Stepper(start.net, self.card, config, world, self.last_step, self.task)
        for name, buffer in start.momentum.items():
            self.stepper.momentum[name].copy_(buffer)
        self.result = Result(self.stepper.net, config.optim, self.epoch_steps, start.result)
        self.crop_sides = [config.model.crop]
        if config.schedule.resize:
            sides = self.crop_sides = schedule.crop_sides(config, cast(Net, start.net).trunk_geometry)
            self.loader.crop_at = lambda step: sides[schedule.part_of_run(config.schedule, step, self.epoch_steps)]
        self.stepper.skipped += self.state.skipped_steps
        self.stepper.skipped_in_a_row += self.state.skipped_in_a_row

        self.recorder = Recorder(attempt, self.card, config.checkpoint, self.state.step, world.is_leader)
        self.recorder.reserve(self._checkpoint_files())
        self.monitor = Monitor(attempt)
        self.stuck_watch = StuckWatch(attempt, world.rank, lambda: (self.state.step, self.monitor.reports))
        self.pace = Pace()
        self.chance, self.hunger = health.Chance(len(self.card.classes)), health.Hunger()
        self.lr = config.optim.lr
        self.latest: dict[str, float] = {}
        self.saved_at = time.monotonic()

    def run(self) -> Outcome:
        with self.stuck_watch, self.recorder, self.monitor if self.world.is_leader else nullcontext():
            try:
                return self._take_steps()
            except health.Diverged as error:
                return Outcome(status="diverged", reason=str(error))

    def rehearse(self, batch: Batch) -> None:
        """All of a step's work, at a rate that leaves the weights as they are."""
        self.stepper.step(batch, 0, lr=0)
        self.result.follow(0)

    def _take_steps(self) -> Outcome:
        config, state = self.config, self.state
        self.recorder.log(self._describe())
        if self.task:
            self.task.prepare(self.monitor.report_or_interrupt)
        with closing(self.loader.batches(state.step, self.last_step)) as batches:
            for batch in self.pace.timing_waits(batches):
                self.lr = schedule.learning_rate(config, state, self.epoch_steps)
                self.stepper.step(batch, state.step, self.lr)
                self.result.follow(state.step)
                state.step += 1
                self.pace.count(config.optim.batch_size)
                self._report_progress()

                stop, overdue = self.world.on_any_rank(
                    self.monitor.stop_request or self.world.is_leaving(),
                    time.monotonic() - self.saved_at > 60 * config.checkpoint.every_minutes,
                )
                epoch_ends = state.step % self.epoch_steps == 0 or state.step == self.last_step
                log_due = epoch_ends or state.step % config.log_every_steps == 0
                every = config.checkpoint.every_steps
                save_due = overdue or (every is not None and state.step % every == 0)

                if log_due or save_due or stop:
                    self._collect_totals()
                if log_due:
                    self._log_training()
                validation = self._end_epoch() if epoch_ends else None
                # While steps overflow, routine checkpoints would push out the last good one.
                if stop or state.step == self.last_step or ((epoch_ends or save_due) and not state.skipped_in_a_row):
                    self._save(validation)
                if stop and state.step < self.last_step:
                    request = self.world.gather(self.monitor.stop_request)[0]  # only the leader reads it
                    return (request or PREEMPTED).outcome(f", at step {state.step}")
        return Outcome(status="finished")

    def _collect_totals(self) -> None:
        """The one place where the host waits for the device."""
        state, stepper = self.state, self.stepper
        tally = Tally.from_totals(self.world.add_up(stepper.totals).tolist())
        stepper.totals.zero_()
        state.since_log += tally
        state.since_epoch += tally
        if (skipped := int(stepper.skipped)) > state.skipped_steps:
            self.recorder.log(f"Skipped {skipped - state.skipped_steps} step(s) whose gradients were not finite.")
        state.skipped_steps, state.skipped_in_a_row = skipped, int(stepper.skipped_in_a_row)
        health.check_finite(state, state.step == self.last_step)

    def _log_training(self) -> None:
        recent, self.state.since_log = self.state.since_log, Tally()
        if recent.images:
            figures = {"train_loss": recent.loss} if self.task else recent.as_metrics("train_")
            self.latest |= figures
            self.recorder.add_metrics(self.state.step, figures | self._pace_figures() | self.world.gpu_figures())
            steps = math.ceil(recent.images / self.config.optim.batch_size)
            if not self.task and (warning := self.chance.watch(self.state, recent, steps)):
                self.recorder.alert(warning)
        waits = self.world.gather(self.pace.waits(self.loader.read_wait_seconds))
        if warning := self.hunger.watch(waits):
            self.recorder.alert(warning)
        self.pace.start_window()

    def _end_epoch(self) -> Tally | TaskScore | None:
        config, state, split = self.config, self.state, self.config.subset.validation_split
        epoch = state.step / self.epoch_steps
        line = f"Epoch {round(epoch, 2):g} of {config.schedule.epochs}, rate {self.lr:.3g}"
        if state.since_epoch.images:
            line += f": loss {state.since_epoch.loss:.3f}"
        is_due = epoch % config.schedule.validate_every == 0 or state.step == self.last_step
        validation, error = self._validate(self.val_split) if is_due and self.val_split else None, None
        if isinstance(validation, Tally):
            error = validation.top1_error
            line += f", {split} top-1 error {error:.1f}%, top-5 {validation.top5_error:.1f}%"
        elif validation:
            error = validation.error
            line += f", {split} {METRIC_NAMES[validation.metric]} {validation.value:.1f}%"
        elif is_due and state.since_epoch.images:
            error = state.since_epoch.top1_error
        self.recorder.log(line)
        if state.step % self.epoch_steps == 0:
            state.since_epoch = Tally()
            if error is not None:  # it is summed over the ranks, so every rank reaches the same decision
                before, state.plateau = state.plateau, schedule.watch_plateau(config.schedule, state.plateau, error)
                if state.plateau.drops > before.drops:
                    self.recorder.log(f"The error has stopped falling: drop {state.plateau.drops} of the rate.")
        return validation

    def _validate(self, split: PackedSplit) -> Tally | TaskScore:
        self.result.agree_with_leader(self.world)
        found: Tally | TaskScore
        if self.task:
            # Whole images come in too many shapes to tune for each.
            with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
                found = self.task.validate(self.result.net, split, self._report_progress)
            figures = {str(found.metric): found.value}
        else:
            member = Member(self.result.net, self.card, self.config.validation_protocol)
            precision = self.config.compute.precision
            found = score_split([member], split, self.world, precision, None, self._report_progress).tally()
            if not math.isfinite(found.loss):
                raise health.Diverged(f"The validation loss was not finite at step {self.state.step}")
            figures = found.as_metrics("")
        self.latest |= figures
        self.recorder.add_metrics(self.state.step, figures)
        self.pace.start_window()
        return found

    def _save(self, found: Tally | TaskScore | None) -> None:
        state = self.state.model_copy(deep=True)
        record = CheckpointRecord(
            state=state,
            epoch=state.step / self.epoch_steps,
            lr=self.lr,
            validation=found if isinstance(found, Tally) else None,
            score=found if isinstance(found, TaskScore) else None,
            created=time.time(),
        )
        self.recorder.save(record, self._checkpoint_files())
        self.saved_at = time.monotonic()

    def _checkpoint_files(self) -> dict[str, Tensors]:
        files: dict[str, Tensors] = {WEIGHTS_FILE: self.result.net.state_dict(), MOMENTUM_FILE: self.stepper.momentum}
        if not self.result.is_the_trained_net:
            files[TRAINED_FILE] = self.stepper.net.state_dict()
        return files

    def _pace_figures(self) -> dict[str, float]:
        return {"epoch": self.state.step / self.epoch_steps, "lr": self.lr, **self.pace.figures()}

    def _report_progress(self, images_validated: int | None = None) -> None:
        validating: dict[str, float] = {}
        if images_validated is None:
            self.latest |= self._pace_figures()
        elif self.val_split:
            validating["validated_percent"] = min(100, 100 * images_validated * self.world.size / len(self.val_split))
        self.monitor.report("training", self.state.step, self.last_step, **self.latest, **validating)

    def _describe(self) -> str:
        config, world = self.config, self.world
        share = -(-config.optim.batch_size // world.size)
        passes = -(-share // self.stepper.micro_batch)
        return (
            f"Training {config.model.name} on {len(self.loader.split):,} images for {self.last_step:,} steps: "
            f"{world.size} x {world.device.type}, {'bf16' if world.uses_bf16(config.compute.precision) else 'fp32'}"
            f"{', compiled' if self.stepper.compiled else ''}, batch {config.optim.batch_size}"
            f"{f', accumulated over {passes} passes' if passes > 1 else ''}. {self.stepper.exchange.description}"
        ).strip()
