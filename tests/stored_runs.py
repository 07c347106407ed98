"""Runs with chosen figures, made by editing their folders."""

import json
import secrets
import shutil
import time

from convoy_platform.recipes.layers import overlay
from convoy_workers.training.checkpoints import RECORD_FILE, CheckpointRecord, checkpoint_folder
from convoy_workers.training.state import TrainState


def edit(file, change):
    file.write_text(json.dumps(change(json.loads(file.read_text()))))


def write_checkpoint(attempt, step):
    """One without weights."""
    record = CheckpointRecord(state=TrainState(step=step), epoch=0, lr=0.01, validation=None)
    (checkpoint_folder(attempt.run, attempt.number, step) / RECORD_FILE).write(record.model_dump_json())


def copy_of_run(folder, settings=None, wrong=None, images=None, data=None, outcome=None, inputs=()):
    """`wrong` is the top-1 and the top-5 count."""
    run_id = f"copy-{secrets.token_hex(4)}"
    draft = shutil.copytree(folder, folder.with_name(f".{run_id}"))
    attempt = draft / "attempts" / "0001"
    edit(
        draft / "run.json", lambda run: run | {"id": run_id, "created": time.time(), "data": run["data"] | (data or {})}
    )
    edit(draft / "run.json", lambda run: run | {"inputs": [*inputs] or run["inputs"]})
    edit(attempt / "attempt.json", lambda record: record | {"spec": overlay(record["spec"], settings or {})})
    edit(attempt / "outcome.json", lambda ended: ended | (outcome or {}))
    tally = dict(zip(("top1_wrong", "top5_wrong"), wrong or (), strict=False)) | ({"images": images} if images else {})
    for file in attempt.glob("checkpoints/*/checkpoint.json"):
        edit(file, lambda record: record | {"validation": record["validation"] | tally})
    return draft.rename(folder.with_name(run_id))
