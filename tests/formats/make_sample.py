"""Makes a sample of today's stored formats, from generated images. An earlier format's sample is never made again.

python -m tests.formats.make_sample tests/formats/v2
"""

import argparse
import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import psutil

from convoy_platform import api, processes
from convoy_platform.runs.database import SUPERVISORS, database
from tests.data.loading import loader
from tests.helpers import make_dataset
from tests.stored_runs import edit

SAMPLE_HOME = "/convoy"
"""Stands for the folder that the sample was made in."""
BATCH, STEPS_WITH_KNOWN_BATCHES = 2, 12

SPEC = f"""\
format: 1
extends: vgg-a
model: {{width: 0.0078125, crop: 32}}
init: {{scheme: he, bias: 0.1}}
augment: {{scale: [32, 40]}}
optim: {{batch_size: {BATCH}, lr: 0.0001}}
schedule: {{max_steps: 6}}
checkpoint: {{keep: 1}}
compute: {{precision: fp32}}
resources: {{device: cpu}}
log_every_steps: 2
"""
STUDY = """\
nets:
  narrow: {extends: spec.yaml, seed: 1}
  undropped: {extends: spec.yaml, model.dropout: 0}
claims:
  Dropout helps: [narrow, undropped]
"""
CONDUCTED = ("status", "rows", "claims", "trials", "best")


def batch_rows(data):
    return [batch.rows.tolist() for batch in loader(data, batch_size=BATCH).batches(0, STEPS_WITH_KNOWN_BATCHES)]


def fill(home):
    data = make_dataset(home / "data", {"train": 7, "val": 3}, classes=3, side=8)
    (home / "spec.yaml").write_text(SPEC)
    trained = api.train(home / "spec.yaml", data)
    scored = api.evaluate(trained, data=data, protocol="center", precision="fp32")
    (home / "study.yaml").write_text(STUDY)
    conducted = [api.study(home / "study.yaml", data), api.sweep(home / "spec.yaml", data, grid={"seed": [1, 2]})]
    for run in reversed(api.runs(kind=None)):  # their reports outlive their runs, which would double the sample
        if run.show()["parent"]:
            run.delete()
    psutil.wait_procs(psutil.Process().children(recursive=True), timeout=60)
    shown = trained.show()
    return {
        "train": trained.id,
        "eval": scored.id,
        "shown": {key: shown[key] for key in ("status", "step", "epoch", "lr", "top1_error", "images", "checkpoints")},
        "curves": {name: list(trained.curves()[name].items()) for name in ("train_loss", "loss", "lr")},
        "conducted": {
            run.id: {key: value for key, value in run.show().items() if key in CONDUCTED} for run in conducted
        },
        "batch_rows": batch_rows(data),
    }


def keep(home, sample):
    """Without the runs' code, which is large and bound to its day's libraries, and without a trace of this machine."""
    unwanted = shutil.ignore_patterns("code.zip", ".*")
    for name in ("data", "runs"):
        shutil.copytree(home / name, sample / name, ignore=unwanted)
    shutil.copy(home / "spec.yaml", sample)
    database().change(SUPERVISORS.delete())
    with closing(sqlite3.connect(home / "convoy.db")) as connection:
        (sample / "convoy.sql").write_text("".join(f"{statement}\n" for statement in connection.iterdump()))
    machine = processes.identity().rsplit(" ", 2)[0]
    for file in sample.rglob("*"):
        if file.suffix in (".json", ".txt", ".sql"):
            file.write_text(file.read_text().replace(str(home), SAMPLE_HOME).replace(machine, "node pid:[1]"))
    for file in sample.glob("runs/*/attempts/*/versions.json"):
        edit(file, lambda versions: versions | {"hosts": ["node"]})


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("sample", type=Path)
    (sample := parser.parse_args().sample).mkdir()
    for name in ("RAY_ADDRESS", "CONVOY_STORAGE", "DATABASE_URL", "MLFLOW_TRACKING_URI", "CONVOY_WEBHOOK_URL"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CONVOY_HOME"] = str(home := Path(folder).resolve())
        (sample / "expected.json").write_text(json.dumps(fill(home)) + "\n")
        keep(home, sample)


if __name__ == "__main__":
    main()
