"""What each kind of job computes, in whichever process it was placed."""

import json
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from convoy_platform.runs.records import check_data_unchanged, installed_versions, posterior_cache, read_spec
from convoy_platform.specs import PackSpec, TrainSpec
from convoy_workers.data.manifest import open_dataset
from convoy_workers.errors import ConvoyError
from convoy_workers.progress import Interrupted, Monitor
from convoy_workers.run_folder import AttemptFolder, Outcome

if TYPE_CHECKING:
    from convoy_workers.world import World


def compute_on_rank(attempt: AttemptFolder, world: "World") -> Outcome:
    from convoy_workers.evaluation.job import evaluate
    from convoy_workers.training.loop import train

    if not attempt.record.exists():
        raise ConvoyError(
            f"Worker {world.rank} cannot see {attempt.location}. Set CONVOY_STORAGE to storage that all nodes share."
        )
    spec = read_spec(attempt)
    assert not isinstance(spec, PackSpec)
    check_data_unchanged(attempt.run, open_dataset(spec.data))  # it may have been packed anew while the run waited
    if world.is_leader:
        device = {"device": world.device_name, "device_type": world.device.type}
        attempt.versions.write(json.dumps(installed_versions() | device, indent=1))
    if isinstance(spec, TrainSpec):
        return train(spec, attempt, world)
    # Found from the run, because a worker need not have the environment that names the storage.
    return evaluate(spec, attempt, world, posterior_cache(attempt.run.location.parent))


def pack_data(spec: PackSpec, attempt: AttemptFolder) -> Outcome:
    from convoy_workers.data.packing.pack import pack

    attempt.versions.write(json.dumps(installed_versions(), indent=1))
    with Monitor(attempt) as monitor:
        manifest = pack(spec, monitor.report_or_interrupt)
    result = {
        "data": spec.dest,
        "classes": manifest.classes,
        "splits": {name: split.samples for name, split in manifest.splits.items()},
        "skipped": [image.model_dump() for image in manifest.skipped],
    }
    return Outcome(status="finished", result=result)


def outcome_of(work: Callable[[], Outcome], attempt: AttemptFolder) -> Outcome:
    try:
        return work()
    except Exception as error:
        return outcome_of_error(error, attempt)


def outcome_of_error(error: BaseException, attempt: AttemptFolder) -> Outcome:
    if isinstance(error, Interrupted):
        return Outcome(status="stopped", reason="On request.")
    if isinstance(error, ConvoyError):
        return Outcome(status="failed", reason=str(error))
    attempt.log("".join(traceback.format_exception(error)).strip())
    last_line = str(error).strip().rpartition("\n")[2]
    return Outcome(status="failed", reason=f"{type(error).__name__}: {last_line}")
