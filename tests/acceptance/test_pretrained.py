"""A published net on real validation images."""

import pytest

from tests.command import convoy

pytestmark = pytest.mark.acceptance


def test_timms_vgg16_gets_its_known_errors(shared_data, tmp_path):
    labels = shared_data / "imagenet_meta" / "LOC_val_solution.csv"
    data = convoy("data", "pack", shared_data / "imagenet_val.tar", tmp_path / "data", "--labels", labels)["data"]
    for protocol, expected in {"center": [102, 36], "dense": [99, 35]}.items():
        result = convoy("eval", "hf:timm/vgg16.tv_in1k", "--data", data, "--protocol", protocol, "--scales", 256)
        wrong = [round(result[key] * result["images"] / 100) for key in ("top1_error", "top5_error")]
        print(f"\n{protocol}, {result['protocol']['precision']}: {wrong} wrong of {result['images']}")
        assert result["images"] == 330
        assert wrong == pytest.approx(expected, abs=2)
