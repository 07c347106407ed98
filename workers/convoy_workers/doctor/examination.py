"""The checks in their order, on the very loader, net and step that training would have."""

from collections.abc import Iterator
from contextlib import closing, nullcontext

from convoy_workers.data.loader import Batch
from convoy_workers.doctor import collectives, nodes, speed, storage, timing
from convoy_workers.doctor.findings import CHECKS, NEEDED_BY_THE_REST, Finding, read_findings, record_finding
from convoy_workers.doctor.gradients import check_gradients
from convoy_workers.doctor.memory import check_memory
from convoy_workers.progress import Monitor
from convoy_workers.run_folder import AttemptFolder, Outcome
from convoy_workers.training.config import TrainConfig
from convoy_workers.training.loop import Trainer
from convoy_workers.world import World


def examine(config: TrainConfig, workers: int, attempt: AttemptFolder, world: World) -> Outcome:
    monitor = Monitor(attempt)
    examination = Examination(config, workers, attempt, world, monitor)
    with monitor if world.is_leader else nullcontext():
        for check, finding in examination.findings():
            if world.is_leader:
                record_finding(attempt, check, finding)
            examination.move_past(check)
            if stop := world.gather(monitor.stop_request)[0]:
                return stop.outcome()
            if finding.status == "failed" and check in NEEDED_BY_THE_REST:
                break
    findings = world.gather(read_findings(attempt) if world.is_leader else {})[0]  # with those of the driver
    if failed := [check for check, finding in findings.items() if finding.status == "failed"]:
        return Outcome(status="failed", reason=f"These checks failed: {', '.join(failed)}.")
    return Outcome(status="finished")


class Examination:
    def __init__(
        self, config: TrainConfig, workers: int, attempt: AttemptFolder, world: World, monitor: Monitor
    ) -> None:
        self._config, self._workers, self._attempt, self._world = config, workers, attempt, world
        self._monitor = monitor
        self._done = CHECKS.index("workers")

    def move_past(self, check: str) -> None:
        self._done = CHECKS.index(check) + 1
        self._show_life()

    def findings(self) -> Iterator[tuple[str, Finding]]:
        config, attempt, world = self._config, self._attempt, self._world
        yield "workers", nodes.check_workers(world, self._workers)
        yield "versions", nodes.check_versions(world)
        yield "clocks", nodes.check_clocks(world)
        yield "collectives", collectives.check_collectives(world)
        yield "storage", storage.check_storage(config.data, attempt, world)
        trainer = Trainer(config, attempt, world)
        trainer.loader.crop_at = None  # the largest crops are those that must fit
        with closing(trainer.loader.batches(0, timing.ENDLESS)) as batches:
            yield from self._findings_of_steps(trainer, batches)

    def _findings_of_steps(self, trainer: Trainer, batches: Iterator[Batch]) -> Iterator[tuple[str, Finding]]:
        config, world, stepper = self._config, self._world, trainer.stepper
        weight_bytes = sum(weight.nbytes for weight in stepper.net.parameters())
        validations = -(-trainer.last_step // trainer.epoch_steps) if trainer.val_split else 0
        plan = speed.Plan(trainer.last_step, config.optim.batch_size, validations)
        batch = next(batches)
        images = len(batch.labels)

        for _ in range(timing.WARM_UP_STEPS):
            self._step(trainer, batch)
        speed.time_validation(trainer)
        passes = -(-images // stepper.micro_batch)
        yield "memory", check_memory(world, images, passes, storage.checkpoint_bytes(config, weight_bytes))
        yield "checkpoints", storage.check_checkpoints(config, weight_bytes, self._attempt, world)
        yield "gradients", check_gradients(trainer, batch, self._show_life)

        with stepper.exchange.holding_back():
            own_compute = self._time_step(trainer, batch)
        yield "devices", speed.check_devices(world, plan, own_compute, images)
        step = compute = max(world.gather(own_compute))
        if world.size == 1:
            yield "network", collectives.ALONE
        else:
            step = max(world.gather(self._time_step(trainer, batch)))
            exchange = collectives.time_exchange(world, summed := stepper.exchange.summed_bytes)
            yield "network", speed.check_network(plan, summed, exchange, compute, step)

        loading = speed.time_loader(trainer.loader, batches, plan.steps)
        yield "loader", speed.check_loader(world, plan, loading, step)

        # Decoding and arithmetic compete for the cores, so neither's own rate is the run's.
        step = max(step, *world.gather(loading.elapsed))
        times = timing.times_that_fit(step, plan.steps)
        together = timing.mean_seconds(lambda: self._step(trainer, next(batches)), world, times)
        yield "duration", speed.project(plan, max(step, *world.gather(together)), speed.time_validation(trainer))

    def _step(self, trainer: Trainer, batch: Batch) -> None:
        trainer.rehearse(batch)
        self._show_life()

    def _time_step(self, trainer: Trainer, batch: Batch) -> float:
        self._step(trainer, batch)  # a compiled net is compiled anew for another way of running it
        return timing.seconds_each(lambda: self._step(trainer, batch), self._world, trainer.last_step)

    def _show_life(self) -> None:
        self._monitor.report("checking", self._done, len(CHECKS))
