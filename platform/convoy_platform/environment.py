"""Where state lives. With nothing set, all of it is under one private folder."""

import os
import re
from pathlib import Path

from platformdirs import user_data_path

from convoy_workers.errors import ConvoyError
from convoy_workers.storage import Location, locate

EMBEDDED = "embedded"
RAY_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def home() -> Path:
    folder = Path(os.environ.get("CONVOY_HOME") or user_data_path("convoy")).expanduser().resolve()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConvoyError(f"Cannot use {folder} as a folder ({error.strerror}). Check CONVOY_HOME.") from error
    return folder


def storage() -> Location:
    return locate(os.environ.get("CONVOY_STORAGE") or home())


def runs_location() -> Location:
    return storage() / "runs"


def cache_bytes() -> float:
    text = os.environ.get("CONVOY_CACHE_GB") or "20"
    if not re.fullmatch(r"\d+(\.\d*)?", text.strip()):
        raise ConvoyError(f"CONVOY_CACHE_GB is '{text}'. Give a number of gigabytes, such as 20.")
    return float(text) * 1e9


def data_roots() -> list[Location]:
    """Where the dashboard's users may read and write data. The first is Convoy's own, which every node can reach."""
    own = storage() / "data"
    if not os.environ.get("CONVOY_STORAGE"):
        Path(own.uri).mkdir(exist_ok=True)
    given = [root.strip() for root in os.environ.get("CONVOY_DATA_ROOTS", "").split(",") if root.strip()]
    return list(dict.fromkeys(map(locate, [str(own), *given])))


def service_log(name: str) -> Path:
    (folder := home() / "service-logs").mkdir(exist_ok=True)
    return folder / f"{name}.log"


def database_url() -> str | None:
    return os.environ.get("DATABASE_URL") or None


def tracking_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def webhook_url() -> str | None:
    url = os.environ.get("CONVOY_WEBHOOK_URL", "").strip()
    if url and not re.fullmatch(r"https?://\S+", url):
        raise ConvoyError("CONVOY_WEBHOOK_URL should be an http:// or https:// address.")
    return url or None


def is_in_ray_job() -> bool:
    return RAY_JOB_VARIABLE in os.environ


def ray_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


def cluster_name() -> str:
    """Runs with the same name share a queue. Ray jobs on the embedded cluster are told that it is embedded."""
    return os.environ.get("CONVOY_CLUSTER") or ray_address() or EMBEDDED
