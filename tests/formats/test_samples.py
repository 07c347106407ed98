"""What earlier releases stored still opens and resumes, and what a later one stores is refused."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import safetensors.torch

from convoy_platform import api
from convoy_platform.recipes.layers import overlay
from convoy_platform.recipes.library import build_spec
from convoy_platform.runs.attempts import write_attempt
from convoy_platform.runs.records import read_run_record, read_spec, run_folder
from convoy_platform.runs.table import run_table
from convoy_platform.specs import TrainSpec, parse
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.packing.verify import verify
from convoy_workers.errors import ConvoyError
from convoy_workers.evaluation.posteriors import Member
from convoy_workers.evaluation.scoring import score_split
from convoy_workers.history import read_curves
from convoy_workers.job import run_rank
from convoy_workers.models.weights import CARD_KEY, load_net, read_card
from convoy_workers.training.checkpoints import list_checkpoints
from convoy_workers.world import World
from tests.command import convoy
from tests.formats.make_sample import SAMPLE_HOME, batch_rows
from tests.helpers import on_ranks
from tests.stored_runs import edit

SAMPLES = sorted(Path(__file__).parent.glob("v[0-9]*"))


@pytest.fixture(params=SAMPLES, ids=lambda sample: sample.name, autouse=True)
def expected(request, home):
    """Makes the sample this test's CONVOY_HOME."""
    shutil.copytree(request.param, home, dirs_exist_ok=True)
    with closing(sqlite3.connect(home / "convoy.db")) as connection:
        connection.executescript((home / "convoy.sql").read_text())
    return json.loads((home / "expected.json").read_text())


@pytest.fixture
def data(home):
    return str(home / "data")


@pytest.fixture
def run(expected):
    return run_folder(expected["train"])


def test_the_data_set_is_whole_and_gives_the_same_batches(expected, data, run):
    assert verify(data) == []
    assert open_dataset(data).fingerprint == read_run_record(run).data.fingerprint
    assert batch_rows(data) == expected["batch_rows"]


def test_the_spec_file_means_what_the_run_recorded(home, run):
    spec = build_spec(str(home / "spec.yaml"), [{"data": f"{SAMPLE_HOME}/data", "model.classes": 3}])
    assert spec == read_spec(run.attempt(1))


@pytest.mark.parametrize("has_database", [True, False])
def test_the_runs_show_their_figures(expected, home, has_database):
    if not has_database:
        (home / "convoy.db").unlink()
    assert len(run_table().all()) == 4 * has_database
    trained, scored, _, _ = api.runs(kind=None)
    assert (trained.id, scored.id) == (expected["train"], expected["eval"])
    assert expected["shown"].items() <= trained.show().items()
    assert all(trained.curves()[name] == dict(points) for name, points in expected["curves"].items())
    assert trained.logs()[-1].endswith("Finished.")
    assert scored.show()["top1_error"] == expected["shown"]["top1_error"]
    assert len(scored.report()["classes"]) == 3


def test_the_study_and_the_sweep_show_their_results(expected):
    study, sweep = (api.Run(run).show() for run in expected["conducted"])
    assert [len(study["rows"]), len(study["claims"]), len(sweep["trials"])] == [2, 1, 2]
    for shown in (study, sweep):
        assert expected["conducted"][shown["run"]].items() <= json.loads(json.dumps(shown)).items()


def test_the_weights_score_as_they_did(data, run):
    last = list_checkpoints(run)[-1]
    member = Member(*load_net(last.weights), read_spec(run.attempt(1)).validation_protocol)
    tally = score_split([member], open_dataset(data).open_split("val"), World(), "fp32").tally()
    assert tally.loss == pytest.approx(last.record.validation.loss, rel=1e-4)


def enter_as_the_platform_does(folder, world):
    return run_rank(folder, 2, "cpu", 1, lambda: False)


def resume_on_a_rank(run, data):
    changes = {"data": data, "schedule.max_steps": 10}
    write_attempt(run.attempt(2), parse(TrainSpec, overlay(read_spec(run.attempt(1)).model_dump(), changes)), [])
    [(outcome, _)] = on_ranks(1, enter_as_the_platform_does, str(run.location))  # a rank tunes its whole process
    return json.loads(outcome)


def test_training_goes_on_from_the_checkpoint(expected, data, run):
    assert resume_on_a_rank(run, data)["status"] == "finished"
    assert any("Resuming from the checkpoint at step 6" in line for line in api.Run(expected["train"]).logs())
    losses = list(read_curves(run)["train_loss"].items())
    assert dict(losses[:3]) == dict(expected["curves"]["train_loss"]) and [step for step, _ in losses[3:]] == [8, 10]


def test_a_resume_asks_for_the_current_code_since_the_sample_has_none(expected, data):
    with pytest.raises(ConvoyError, match="--current-code"):
        api.Run(expected["train"]).resume({"data": data, "schedule.max_steps": 10})


@pytest.mark.acceptance
def test_the_run_resumes_by_the_command(expected, data):
    changes = ["--set", f"data={data}", "--set", "schedule.max_steps=10"]
    resumed = convoy("resume", expected["train"], "--current-code", *changes)
    assert (resumed["status"], resumed["step"], resumed["attempt"]) == ("finished", 10, 2)


@pytest.mark.parametrize(
    "change", [{"pixel_mean": [0, 0, 0]}, {"pixel_covariance": [[1] * 3] * 3}, {"classes": ["x", "y", "z"]}], ids=min
)
def test_a_data_set_that_has_changed_ends_the_run(data, run, change):
    edit(Path(data, "manifest.json"), lambda manifest: manifest | change)
    outcome = resume_on_a_rank(run, data)
    assert outcome["status"] == "failed" and "is not the data set" in outcome["reason"]


NEWER = {"format": 1000}


@pytest.mark.parametrize(
    ("files", "change"),
    [
        ("data/manifest.json", NEWER),
        ("runs/vgg*/run.json", NEWER),
        ("runs/vgg*/attempts/*/attempt.json", NEWER),
        ("runs/vgg*/attempts/*/attempt.json", {"spec.format": 1000}),
        ("runs/vgg*/attempts/*/attempt.json", {"spec.optim.later_setting": 1}),
        ("runs/vgg*/attempts/*/attempt.json", {"spec.kind": "later-kind"}),
        ("runs/vgg*/attempts/*/checkpoints/*/checkpoint.json", NEWER),
        ("runs/vgg*/attempts/*/journal/*.json", NEWER),
        ("runs/eval*/attempts/*/report.json", NEWER),
        ("runs/*/plan.json", NEWER),
        ("runs/*/attempts/*/trials.json", NEWER),
    ],
    ids=str,
)
def test_a_newer_file_is_refused_by_name(expected, home, data, files, change):
    edit(file := min(home.glob(files)), lambda record: overlay(record, change))
    trained, scored = api.Run(expected["train"]), api.Run(expected["eval"])
    with pytest.raises(ConvoyError, match=f"{re.escape(str(file))} was written by a newer Convoy. Upgrade"):
        open_dataset(data), trained.show(), trained.curves(), scored.report()
        [api.Run(run).show() for run in expected["conducted"]]


@pytest.mark.parametrize("change", [NEWER, {"model.later_setting": 1}], ids=str)
def test_newer_weights_are_refused_by_name(run, change):
    weights = list_checkpoints(run)[-1].weights
    card = overlay(read_card(weights).model_dump(), change)
    weights.write(safetensors.torch.save(safetensors.torch.load(weights.read()), {CARD_KEY: json.dumps(card)}))
    with pytest.raises(ConvoyError, match=r"weights\.safetensors was written by a newer Convoy"):
        load_net(weights)


def test_a_newer_spec_file_is_refused(home):
    (file := home / "spec.yaml").write_text(re.sub(r"format: \d+", "format: 1000", file.read_text()))
    with pytest.raises(ConvoyError, match=r"of format 1000.* Upgrade"):
        build_spec(str(file), [{"data": "-"}])


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_the_sample_is_small_and_names_no_real_place(sample):
    files = [file for file in sample.rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 100_000
    text = "".join(file.read_text() for file in files if file.suffix in (".json", ".txt", ".sql", ".yaml"))
    assert set(re.findall(r"(?<![\w.])/[a-z]+", text)) == {SAMPLE_HOME}
    assert set(re.findall(r"([\w.-]+) pid:", text)) | set(re.findall(r'"hosts": \["(.*?)"', text)) == {"node"}
