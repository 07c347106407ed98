"""100,000 steps of a toy net through `convoy train`, with checkpoints, validation, the journal and MLflow."""

import json
import statistics
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from convoy_platform import api
from convoy_platform.runs.records import run_folder
from convoy_workers.progress import read_progress
from tests.command import as_options, start, wait_until
from tests.data.loading import upload
from tests.helpers import make_dataset

pytestmark = pytest.mark.acceptance

EPOCHS, EPOCH_STEPS, BATCH = 74, 1352, 2
STEPS = EPOCHS * EPOCH_STEPS
EARLY, LATE = range(20_000, 30_000), range(90_000, 100_000)
MOST_GROWTH_MEGABYTES = 10
"""Between the two, which is 140 bytes a step."""

SETTINGS = {
    "model.name": "toy",
    "model.crop": 8,
    "augment.scale": 8,
    "pixels.std": 64,
    "optim.batch_size": BATCH,
    "schedule.epochs": EPOCHS,
    "checkpoint.every_steps": 500,
    "compute.precision": "fp32",
    "resources.device": "cpu",
    "resources.cpus_per_worker": 1,
}
TOY = """from torch import nn
def toy(config, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * config.crop**2, classes))
"""


@pytest.fixture
def toy_net(tmp_path, monkeypatch):
    (description := tmp_path / "net" / "toy_net-1.dist-info").mkdir(parents=True)
    (description / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-net\nVersion: 1\n")
    (description / "entry_points.txt").write_text("[convoy.models]\ntoy = toy_net:toy\n")
    (tmp_path / "net" / "toy_net.py").write_text(TOY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "net"))


def footprints(command):
    """Megabytes and open files of the command and of all that it has started, Ray included."""
    for process in [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]:
        with suppress(psutil.Error):
            words = [word for word in process.cmdline() if word and not word.startswith("-") and "/bin/py" not in word]
            name = f"{Path(words[0]).name if words else process.name()} ({process.pid})"
            yield name, (process.memory_info().rss / 1e6, process.num_fds())


@pytest.mark.usefixtures("toy_net")
@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_memory_and_open_files_stay_flat(storage, request, tmp_path, monkeypatch):
    data = make_dataset(tmp_path / "data", {"train": EPOCH_STEPS * BATCH, "val": 70}, side=8)
    if storage == "s3":
        address = request.getfixturevalue("s3_address")
        half = sum(shard.stat().st_size for shard in Path(data).glob("*.tar")) / 2
        upload(data, data := address("long/data"))
        monkeypatch.setenv("CONVOY_STORAGE", address("long"))
        monkeypatch.setenv("CONVOY_SHARD_CACHE_GB", f"{half / 1e9:.9f}")

    samples = {EARLY: defaultdict(list), LATE: defaultdict(list)}
    with start("train", "vgg-a", "--data", data, *as_options(SETTINGS)) as command:
        try:
            [run] = wait_until(api.runs)
            while command.poll() is None:
                progress = read_progress(run_folder(run.id).attempt(1))
                for window in (window for window in samples if progress and progress.done in window):
                    for name, footprint in footprints(command):
                        samples[window][name].append(footprint)
                time.sleep(1)
        finally:
            command.terminate()
        ended = json.load(command.stdout)
    assert (ended["status"], ended["step"], ended["attempt"]) == ("finished", STEPS, 1)
    assert len(run.curves()["top1_error"]) == EPOCHS

    lasting = {
        name: [[*map(statistics.median, zip(*samples[window][name], strict=True))] for window in samples]
        for name in sorted(samples[EARLY].keys() & samples[LATE].keys())
    }
    grown = []
    for name, ((early_megabytes, early_files), (megabytes, files)) in lasting.items():
        print(f"{name}: {early_megabytes:.1f} to {megabytes:.1f} MB, {early_files:.0f} to {files:.0f} files")
        grown += [name] if megabytes > early_megabytes + MOST_GROWTH_MEGABYTES or files > early_files + 3 else []
    assert all(any(part in name for name in lasting) for part in ("RayTrainWorker", "runs.driver", "supervisor"))
    assert not grown
