import pytest

from convoy_platform.runs.preflight import transfer as preflight
from convoy_platform.runs.preflight.transfer import check_transfer
from convoy_platform.specs import TransferSpec
from convoy_platform.transferring import plan_transfer
from convoy_workers.data.manifest import open_dataset
from convoy_workers.errors import ConvoyError
from convoy_workers.models.config import Lesson
from convoy_workers.transfer.protocol import how_scored, in_words
from tests.helpers import OWN_NET, card_of, make_dataset, weights_file
from tests.transfer.conftest import CARD, CLASSES, pinned


@pytest.fixture
def net(tmp_path):
    return weights_file(tmp_path / "net.safetensors", CARD)


def test_what_was_left_open_is_pinned_once_and_for_all(tiny_data, one_split, objects, net):
    def pins(data, **options):
        spec = check_transfer(TransferSpec(models=[net], data=data, **options)).spec
        assert check_transfer(spec).spec == spec
        return spec.split, spec.layers, spec.scales, spec.per_class, spec.splits

    assert pins(tiny_data) == ("val", ("fc7",), (37, 55, 73), (), 1)
    assert pins(one_split, views="Centre", layers="5, FC7,last") == ("train", ("pool5", "fc7"), (37,), (5,), 3)
    assert pins(objects, per_class=2, splits=2)[3:] == ((2,), 2)
    assert pinned(tiny_data, [CARD, card_of("googlenet")], layers="2,7").layers == ("pool2", "7")


def test_a_single_split_may_have_any_name(tmp_path):
    spec = pinned(make_dataset(tmp_path / "data", {"test": 8}, classes=2))
    assert (spec.split, spec.fit_on, spec.per_class) == ("test", ("test",), (2,))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"layers": "fc9"}, r"no layer 'fc9'.*conv1_1, pool1 \(1\),.*fc7 \(7\)"),
        ({"per_class": 15}, "has 14 image.*at most 14"),
        ({"per_class": 14, "split": "train"}, "left to test on.*at most 13"),
        ({"scales": 31}, "below the net's input"),
        ({"split": "test"}, "no 'test' split"),
        ({"fit_on": "train,val"}, "val is tested on"),
        ({"fit_on": ""}, "names no split"),
        ({"person_box": True}, "actions"),
        ({"test_share": 0.2}, "train as the split"),
        ({"test_share": 0.2, "split": "train", "per_class": 2}, "does not go with per_class"),
        ({"classifier": "own"}, "does not know class0"),
        ({"classifier": "own", "layers": 5}, "takes no layers"),
    ],
    ids=str,
)
def test_refusals_name_the_cause(tiny_data, options, words):
    with pytest.raises(ConvoyError, match=words):
        pinned(tiny_data, **options)


def test_features_that_would_not_fit_are_refused(tiny_data, monkeypatch):
    monkeypatch.setattr(preflight, "MOST_BYTES", 1e6)
    assert pinned(tiny_data).combine == "average"
    with pytest.raises(ConvoyError, match="the limit is"):
        pinned(tiny_data, combine="stack")


def test_the_log_says_that_the_net_has_seen_the_classes(tiny_data, tmp_path):
    def notices(classes):
        file = weights_file(tmp_path / "net.safetensors", card_of("vgg-a", classes, crop=32))
        return " ".join(check_transfer(TransferSpec(models=[file], data=tiny_data)).notices)

    assert "has seen these classes" in notices([*CLASSES, "more"])
    assert "has seen 2 of these 7 classes" in notices(CLASSES[:2])
    assert not notices("abc")


def test_every_setting_that_changes_a_figure_changes_its_words(actions):
    def words(**options):
        spec = pinned(actions, **{"per_class": 2, "scales": "36,40"} | options)
        return in_words(spec, how_scored(spec, spec.layers[0], None, spec.per_class[0], spec.curve))

    changes = {"classifier": "softmax", "layers": 6, "views": "center", "scales": 36, "combine": "max", "per_class": 3}
    changes |= {"test_per_class": 1, "splits": 1, "seed": 1, "cost": 1, "person_box": True, "curve": "11-point"}
    assert len({words(), *(words(**{key: value}) for key, value in changes.items())}) == 1 + len(changes)


def test_fine_tuning_and_its_control_train_the_same_net_on_the_same_draw(one_split, net):
    options = {"models": [net], "data": one_split, "per_class": 4, "seed": 5}
    tuned, control = (plan_transfer(options | {"classifier": c}, {"optim.lr": 0.5}) for c in ("fine-tune", "scratch"))
    for plan in (tuned, control):
        assert (plan.spec.model.width, plan.spec.model.crop, plan.spec.optim.lr) == (0.125, 32, 0.5)
        assert (plan.spec.subset.drawn, plan.spec.subset.seed, plan.scoring.per_class) == (12, 5, (4,))
    assert (tuned.spec.init.warm_start, tuned.spec.init.keep_fresh, tuned.scoring.views) == (net, ("fc8",), "dense")
    assert (control.spec.init.warm_start, control.spec.recipe, control.scoring.views) == (None, "vgg-a", "center")
    small = plan_transfer(options | {"models": ["zfnet"], "classifier": "scratch"}, {"preset": "small"})
    assert (small.spec.model.crop, small.scoring.scales) == (64, (73,))


def test_fine_tuning_learns_from_most_of_a_single_split_and_from_all_of_a_train_split(one_split, tiny_data, net):
    def planned(data, training=None, **options):
        plan = plan_transfer({"models": [net], "data": data, "classifier": "fine-tune"} | options, training or {})
        return plan.spec.subset.trained_on(30), plan.scoring.test_share, plan.scoring.per_class

    assert planned(one_split) == (24, 0.2, ())
    assert planned(one_split, test_share=0.1) == planned(one_split, {"subset.holdout": 0.1}) == (27, 0.1, ())
    assert planned(one_split, classifier="scratch") == (15, None, (5,))
    assert planned(tiny_data) == (30, None, ())


def test_test_images_never_steer_the_rate(tiny_data, net):
    options, plateau = {"models": [net], "data": tiny_data, "classifier": "scratch"}, {"schedule.kind": "plateau"}
    assert plan_transfer(options, {}).spec.schedule.kind == "fixed"
    assert plan_transfer(options, plateau | {"subset.holdout": 0.1}).spec.schedule.kind == "plateau"
    with pytest.raises(ConvoyError, match="judged on the test images"):
        plan_transfer(options, plateau)


@pytest.mark.acceptance
def test_a_users_own_net_is_fine_tuned_or_trained_from_its_spec_file(tiny_data, own_package, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(own_package)
    options = {"models": [weights_file(tmp_path / "own", card_of("resnet18", width=1))], "data": tiny_data}
    plan = plan_transfer(options | {"classifier": "fine-tune"}, {})
    assert (plan.spec.init.keep_fresh, plan.scoring.views) == (("fc",), "center")
    with pytest.raises(ConvoyError, match="Give its spec file"):
        plan_transfer(options | {"classifier": "scratch"}, {})
    by_file = options | {"classifier": "scratch", "models": [str(OWN_NET / "resnet18.yaml")]}
    assert plan_transfer(by_file, {}).spec.optim.lr == 0.1


@pytest.mark.parametrize(
    ("options", "training", "words"),
    [
        ({"classifier": "forest"}, {}, "svm, softmax, own, fine-tune, scratch"),
        ({}, {"preset": "small"}, "no net is trained"),
        ({"classifier": "fine-tune", "scales": 20}, {}, "below the net's input"),
        ({"classifier": "fine-tune", "per_class": "2,4"}, {}, "one draw"),
        ({"classifier": "fine-tune", "models": ["vgg-a"]}, {}, "starts from a trained MODEL"),
        ({"classifier": "scratch", "models": ["vgg-a", "zfnet"]}, {}, "one MODEL"),
    ],
    ids=str,
)
def test_a_plan_is_refused_before_any_training(tiny_data, net, options, training, words):
    with pytest.raises(ConvoyError, match=words):
        plan_transfer({"models": [net], "data": tiny_data} | options, training)


def test_only_images_with_one_class_are_trained_on(objects, net):
    with pytest.raises(ConvoyError, match="one class an image"):
        plan_transfer({"models": [net], "data": objects, "classifier": "fine-tune"}, {})


def test_a_weights_file_is_not_tested_on_what_it_has_learnt_from(one_split, tmp_path):
    lesson = Lesson(data=open_dataset(one_split).fingerprint, subset={})
    net = weights_file(tmp_path / "net.safetensors", CARD.model_copy(update={"learnt_from": [lesson]}))
    with pytest.raises(ConvoyError, match="has learnt from images of the train split"):
        check_transfer(TransferSpec(models=[net], data=one_split))
