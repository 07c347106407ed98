import shutil

import numpy as np
import safetensors.numpy

from convoy_platform.drill import verdict
from convoy_platform.runs.records import run_folder
from convoy_platform.tracking import mlflow_record
from convoy_workers.training.checkpoints import MOMENTUM_FILE, WEIGHTS_FILE, list_checkpoints
from tests.runs.test_tracking import write_attempt
from tests.stored_runs import edit


def test_one_bit_or_one_point_makes_a_difference():
    def store(run, file, value):
        (list_checkpoints(run)[-1].folder / file).write(safetensors.numpy.save({"fc8": np.float32([1, value])}))

    def differences():
        return {name for name, is_same in verdict.compare(disturbed, reference).items() if not is_same}

    disturbed = write_attempt("vgg-a-00000001", 1, range(1, 5), "finished")
    for file in (WEIGHTS_FILE, MOMENTUM_FILE):
        store(disturbed, file, 0.0)
    shutil.copytree(disturbed.location.path, (reference := run_folder("vgg-a-00000002")).location.path)
    assert differences() == {"mlflow"}
    mlflow_record.sync(disturbed)
    assert differences() == set()

    store(disturbed, MOMENTUM_FILE, -0.0)
    assert differences() == {"momentum"}
    store(disturbed, WEIGHTS_FILE, -0.0)
    edit(disturbed.attempt(1).journal.path / "0000000.json", lambda part: part | {"points": part["points"][1:]})
    assert differences() == {"momentum", "weights", "curves"}
