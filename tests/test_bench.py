import pytest

from convoy_platform.bench import bench
from convoy_workers.errors import ConvoyError
from convoy_workers.models.catalog import count_parameters, outline
from tests.command import convoy, tiny_options
from tests.helpers import TINY, tiny_config


@pytest.fixture(autouse=True)
def short_timings(monkeypatch):
    monkeypatch.setattr("convoy_workers.doctor.timing.SECONDS", 0.2)


def test_the_loader_is_timed_on_made_up_images_and_projected_to_imagenet():
    result = bench("loader", None, {"optim.batch_size": 16})
    assert (result["recipe"], result["limited_by"] in ("decoding", "storage")) == ("vgg-d-multiscale", True)
    assert result["projected_seconds"] == pytest.approx(20 * 1_281_167 / result["images_per_second"], rel=1e-3)
    assert result["images_per_cpu_second"] > 0


@pytest.mark.parametrize(("part", "images"), [("step", 26 * 8), ("eval", 23)])
def test_a_rate_is_projected_over_the_data_set(tiny_data, part, images):
    result = bench(part, "vgg-a", TINY | {"data": tiny_data}, "ten-crop")
    assert result["projected_seconds"] == pytest.approx(images / result["images_per_second"])


def test_training_names_the_slower_of_loader_and_step(tiny_data):
    result = bench("train", "vgg-a-fast", TINY | {"data": tiny_data, "model.crop": 64, "augment.scale": 72})
    loader, step = result["loader_images_per_second"], result["step_images_per_second"]
    assert (result["limited_by"] == "arithmetic") == (step <= loader)
    assert result["images_per_second"] <= 1.001 * min(loader, step)
    assert result["projected_seconds"] > 26 * 8 / result["images_per_second"]


@pytest.mark.acceptance
def test_scaling_counts_the_bytes_of_each_worker(tiny_data):
    options = tiny_options({"compute.precision": "fp32", "compute.exchange": "all-reduce"})
    one, two = convoy("bench", "scaling", "vgg-a", "--data", tiny_data, "--workers", 2, *options)["rows"]
    assert (one["workers"], one["bytes_sent"], one["efficiency"]) == (1, 0, 1)
    assert (two["workers"], two["bytes_sent"]) == (2, 4 * count_parameters(outline(tiny_config(tiny_data).model, 7)))


@pytest.mark.parametrize(
    ("part", "settings", "protocol", "cause"),
    [
        ("step", {"workers": 2}, "center", "bench scaling"),
        ("eval", {}, "paper", "--protocol: choose one or more of center"),
        ("train", {"data": "nowhere"}, "center", "convoy data pack"),
        ("scaling", {"workers": 300}, "center", "cannot share"),
    ],
)
def test_what_cannot_be_timed_is_refused(part, settings, protocol, cause):
    with pytest.raises(ConvoyError, match=cause):
        bench(part, None, settings, protocol)
