"""Models in MLflow's registry. Each is a weights file and the code that loads it, so none is a pickle."""

import os
import re
import warnings
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

import convoy_platform
import convoy_workers
from convoy_platform.runs.model_references import ResolvedModel
from convoy_platform.tracking import served_model
from convoy_platform.tracking.mlflow_record import EXPERIMENTS, brief, connect, experiment_id, tracking_uri
from convoy_platform.weights.predictors import TOP
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import locate

MODEL_FILE = "MLmodel"
_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)


def register_model(model: ResolvedModel, name: str, folder: Path) -> str:
    """Builds the model in a new folder of a scratch folder, adds it as the next version, and returns its address."""
    if not _NAME.fullmatch(name):
        raise ConvoyError(f"'{name}' cannot be part of a models:/ address. Use letters, digits, '.', '-' and '_'.")
    try:
        client = connect(tracking_uri())
        _save(model, folder)
        return f"models:/{name}/{_add_version(client, name, folder, {'convoy.model': model.reference})}"
    except Exception as error:  # MLflow passes on the errors of every library below it
        raise ConvoyError(f"MLflow could not register {name}: {brief(error)}. Check MLFLOW_TRACKING_URI.") from error


def _save(model: ResolvedModel, folder: Path) -> None:
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")  # or it uploads project files from the working directory
    model.file.copy_to(weights := locate(folder.with_name("weights.safetensors")))
    # MLflow advises an input example, which would be an image and a trial prediction.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    top = 0 if model.card.model.task == "detect" else TOP  # 0 stands for the boxes that are sure
    pyfunc.save_model(
        str(folder),
        loader_module=served_model.__name__,
        data_path=str(weights),
        signature=ModelSignature(
            Schema([ColSpec("binary", served_model.INPUT)]), params=ParamSchema([ParamSpec("top", "long", top)])
        ),
        # The code travels with the model, since a name that is not Convoy's on PyPI could be anyone's.
        code_paths=[*convoy_platform.__path__, *convoy_workers.__path__],
        pip_requirements=_libraries(),
    )


def _libraries() -> list[str]:
    """At the versions that are installed. A local label such as +cpu would match nothing on PyPI."""
    needed = [each for each in map(Requirement, requires("convoy-imagenet") or ()) if not each.marker]
    return [f"{each.name}=={Version(version(each.name)).public}" for each in needed]


def _add_version(client: Any, name: str, folder: Path, tags: dict[str, str]) -> str:
    from mlflow.exceptions import MlflowException

    # A run of its own holds the files, so that the version outlives the training run.
    run = client.create_run(experiment_id(client, EXPERIMENTS["export"]), tags=tags, run_name=name).info
    status = "FAILED"
    try:
        client.log_artifacts(run.run_id, str(folder), "model")
        status = "FINISHED"
    finally:
        client.set_terminated(run.run_id, status)
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    return client.create_model_version(name, f"{run.artifact_uri}/model", run.run_id, tags).version
