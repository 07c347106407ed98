"""Whether the disturbed run ended where the undisturbed one did."""

import safetensors.numpy

from convoy_platform.tracking.mlflow_record import metric_history
from convoy_workers.history import read_curves
from convoy_workers.run_folder import RunFolder
from convoy_workers.training.checkpoints import MOMENTUM_FILE, WEIGHTS_FILE, list_checkpoints

TIMINGS = {"images_per_second", "data_wait_percent"}


def compare(disturbed: RunFolder, reference: RunFolder) -> dict[str, bool]:
    curves, expected = read_curves(disturbed), read_curves(reference)
    return {
        "weights": _bits(disturbed, WEIGHTS_FILE) == _bits(reference, WEIGHTS_FILE),
        "momentum": _bits(disturbed, MOMENTUM_FILE) == _bits(reference, MOMENTUM_FILE),
        "curves": all(curves.get(name) == expected.get(name) for name in {*curves, *expected} - TIMINGS),
        "mlflow": all(
            sorted(metric_history(disturbed.location.name, name)) == sorted(expected[name].items())
            for name in expected.keys() - TIMINGS
        ),
    }


def _bits(run: RunFolder, file: str) -> dict[str, bytes]:
    tensors = safetensors.numpy.load((list_checkpoints(run)[-1].folder / file).read())
    return {name: tensor.tobytes() for name, tensor in tensors.items()}
