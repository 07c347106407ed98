"""Study files as users write them."""

import re
from pathlib import Path

import pytest

from convoy_platform import api, environment
from convoy_platform.studies.planning import make_plan, study_spec

REFUSED = {
    "nets: {a: {extends: vgg-a, from: b}, b: {extends: vgg-a, from: a}}": "`from` goes in a cycle: a -> b -> a",
    "nets: {a: {extends: vgg-a, from: a}}": "cycle: a -> a",
    "nets: {vgg-a: {from: vgg-d}}": "cycle: vgg-a -> vgg-d -> vgg-a",
    "nets: {a: b, b: a}": "`extends` goes in a cycle",
    "nets: {a: b, b: a}\nrows: {A: vgg-a}": "cycle",
    "include: mine.yaml": "`include` goes in a cycle: mine.yaml -> mine.yaml",
    "include: vgg-depth\nsettings: {seed: 3}": "do not reach included",
    "row: {A: vgg-a}": "no setting 'row.A'. Did you mean rows?",
    "rows: {A: {nets: vgg-a, protcol: dense}}": "row 'A': There is no setting 'protcol'. Did you mean protocol?",
    "nets: {a: {extends: vgg-a, optim.rl: 1}}": "net 'a': There is no setting 'optim.rl'",
    "nets: {a: {optim.lr: 1}}": "'a' needs `extends`",
    "nets: {a: {extends: vgg-a, workers: 2}}": "workers is for the whole study",
    "rows: {A: vgg-z}": "no net, recipe or spec file 'vgg-z'",
    "rows: [vgg-a, [vgg-b]]": "rows",
    "rows: {A: {nets: {vgg-a: 20, vgg-b: 20}}}": "32",
    "rows: {A: {nets: vgg-a, protocol: dense, scales: 100}}": "scale 100 is below the net's input",
    "rows: {A: {nets: vgg-a, scales: tree}}": "or three",
    "rows: {A: {nets: googlenet, protocol: fine-stride}}": "ends in none",
    "nets: {a: {extends: zfnet, from: vgg-a}}": "whose layers are not those of a zfnet",
    "nets: {a: {extends: vgg-d, model.width: 0.5}}": "model.width",
    "nets: {a: {extends: vgg-d-384, from: null}}": "fine-tunes a trained vgg-d",
    "nets: {a: {extends: vgg-d-fast, from: vgg-a}}": "Batch norm would rescale",
    "rows: {A: vgg-a}\nclaims: {x: [A, B]}": "claim 'x': there is no row 'B'",
    "rows: {A: vgg-a}\nclaims: {x: [A, A]}": "against itself",
    "rows: {A: vgg-a, B: vgg-b}\nclaims: {x: {beats: [A, B], alike: [A, B]}}": "give one of",
    "nets: {none: vgg-a}": "'none' means no value",
    "nets: {a: {extends: vgg-b, model.dropout: 0, model.crop: 256}}": "unless it says `from: null`",
    "include: vgg-depth\nclaims: {x: [A, B]}": "need rows in this file",
    "settings: {seeds: 3}\nrows: [vgg-a]": "seeds is for the whole study",
    f"rows: [{'a' * 300}]": "no net, recipe or spec file",
    "summary: nothing": "needs `rows` or `nets`",
    "format: 2\nrows: {A: vgg-a}": "Upgrade",
}
CLEAN = "nets:\n  wide: {extends: vgg-b, model.dropout: 0.1}\nrows:\n  Größe: {nets: [wide, vgg-a], protocol: dense}\n"


def plan_of(file, **options):
    return make_plan(study_spec({"study": file, "data": "-", **options}))


@pytest.mark.parametrize(("text", "cause"), REFUSED.items())
def test_a_faulty_file_is_refused_before_anything_starts(study_file, tiny_data, text, cause):
    with pytest.raises(api.ConvoyError, match=re.escape(cause)):
        api.study(study_file(text), tiny_data, detach=True)
    assert not environment.runs_location().names()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("vgg-depth", {"workers": 10**5}, "can never hold"),
        ("vgg-depth", {"settings": {"resources.cpus_per_worker": 10**5}}, "can never hold"),
        ("vgg-depth", {"workers": 2, "settings": {"optim.batch_size": 1}}, "cannot share"),
        ("vgg-depth", {"settings": {"model.name": "vgg-a"}}, "cannot change model.name"),
        ("vgg-depth", {"settings": {"optim.rl": 1}}, "no setting 'optim.rl'"),
        ("vgg-init", {"settings": {"init.scheme": "he"}}, "differ in init.scheme"),
        ("vgg-training-scale", {"settings": {"augment.scale": 300}}, "differ in augment.scale"),
        ("vgg-paper", {"seeds": 100}, "over 2,000 runs"),
        ("vgg-dept", {}, "The studies are"),
    ],
)
def test_a_study_that_cannot_work_is_refused_before_anything_starts(tiny_data, name, options, cause):
    with pytest.raises(api.ConvoyError, match=cause):
        api.study(name, tiny_data, detach=True, **options)
    assert not environment.runs_location().names()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same_plan(study_file, encoding):
    expected = plan_of(file := study_file(CLEAN))
    Path(file).write_text(CLEAN.replace("\n", " \r\n"), encoding, newline="")
    assert plan_of(file) == expected


def test_rows_may_be_a_plain_list(study_file):
    assert [row.label for row in plan_of(study_file("summary:\nnets:\nrows: [vgg-a, zfnet]")).tables[0].rows] == [
        "vgg-a",
        "zfnet",
    ]


def test_files_beside_the_study_are_found_from_any_folder(study_file):
    study_file("extends: vgg-a\noptim.lr: 0.5", "fast.yaml")
    study_file("rows: {F: fast.yaml}", "part.yaml")
    plan = plan_of(study_file("include: [part.yaml, part.yaml]\nrows: {A: vgg-a}"), preset="small")
    assert [table.name for table in plan.tables] == ["part", "mine"]
    assert [step.training.optim.lr for step in plan.steps if step.training] == [0.5, 0.01]


def test_included_files_of_one_name_keep_their_rows_apart(study_file, tmp_path):
    (tmp_path / "other").mkdir()
    study_file("rows: {A: zfnet}", "other/mine.yaml")
    assert len({table.name for table in plan_of(study_file("include: other/mine.yaml\nrows: {A: vgg-a}")).tables}) == 2


def test_a_nets_sizes_shrink_with_the_preset_and_its_other_choices_stand(study_file):
    text = "nets: {a: {extends: zfnet, augment.scale: 448, init.scheme: he}}"
    spec = plan_of(study_file(text), preset="small", settings={"schedule.epochs": 99}).steps[0].training
    assert (spec.augment.scale, spec.init.scheme, spec.schedule.epochs) == ((128, 128), "he", 99)


def test_nets_that_a_preset_or_a_setting_would_make_the_same_are_refused(study_file):
    batches = "nets: {a: {extends: vgg-a, optim.batch_size: 128%s}, b: vgg-a}"
    with pytest.raises(api.ConvoyError, match=r"differ only in optim.batch_size.*small.optim.batch_size"):
        plan_of(study_file(batches % ""), preset="small")
    plan = plan_of(study_file(batches % ", small.optim.batch_size: 32"), preset="small")
    assert [step.training.optim.batch_size for step in plan.steps if step.training] == [32, 64]
    study_file("extends: vgg-a\nmodel.dropout: 0\nseed: 1", "bare.yaml")
    with pytest.raises(api.ConvoyError, match=r"differ in model.dropout"):
        plan_of(study_file("rows: [vgg-a, bare.yaml]"), settings={"model.dropout": 0.5})
