import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def modules_loaded_by(statement):
    script = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_the_platform_folder_does_not_shadow_the_standard_library():
    assert not (ROOT / "platform" / "__init__.py").exists()


def test_training_needs_none_of_the_large_libraries():
    loaded = modules_loaded_by("import convoy_workers.training.loop, convoy_workers.evaluation.job")
    assert not loaded & {"ray", "mlflow", "pyarrow", "scipy", "sklearn", "webdataset", "numba", "torch._dynamo"}


def test_help_and_listing_runs_load_no_slow_library():
    assert not modules_loaded_by("import convoy_platform.cli.main") & {"numpy", "pydantic", "sqlalchemy"}
    assert not modules_loaded_by("import convoy_platform.api") & {"torch", "ray", "mlflow"}
