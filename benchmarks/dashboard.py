"""The dashboard with 2,000 runs and a 370,000-point curve, beside MLflow's own server on the same runs.

python -m benchmarks.dashboard FOLDER

FOLDER keeps the made-up runs, so that a second measurement need not make them again.
"""

import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import numpy as np
import psutil

from convoy_platform import api
from convoy_platform.runs.records import run_folder
from convoy_platform.tracking import mlflow_record
from convoy_workers.journal import Point, Segment
from tests.command import wait_until
from tests.dashboard.site import QUICK, Visitor, running_site
from tests.helpers import make_dataset
from tests.services import free_port, mlflow_server
from tests.stored_runs import copy_of_run

RUNS, POINTS = 2000, 370_000
POINTS_IN_A_SEGMENT = 10
"""Thirty seconds of the paper's VGG."""
SPIKE_STEP = 123_457
ROUNDS = 40


def make_runs(folder: Path) -> dict[str, str]:
    """Copies of one real run, as if made on other machines, and one real evaluation."""
    data = make_dataset(folder / "data root" / "set", {"train": 2000, "val": 1000})
    real = api.train(
        "vgg-a", data, settings=QUICK | {"schedule.epochs": 1, "log_every_steps": 50, "checkpoint.keep": 1}
    )
    evaluation, source, random = api.evaluate(real, data=data), Path(real.show()["folder"]), np.random.default_rng(0)
    for number in range(RUNS - 3):
        settings = {"name": f"trial {number}", "seed": number % 5, "optim.lr": 0.001 * (1 + number // 5)}
        copy = copy_of_run(source, settings, sorted(random.integers(0, 900, 2).tolist(), reverse=True))
        mlflow_record.sync(run_folder(copy.name))

    long = copy_of_run(source, {"name": "the long run"})
    shutil.rmtree(journal := long / "attempts/0001/journal")
    mlflow_record.sync(run_folder(long.name))
    steps = np.arange(1, POINTS + 1)
    losses = 1 + 6 * np.exp(-steps / 60_000) + random.normal(0, 0.05, POINTS) + 20 * (steps == SPIKE_STEP)
    others = ("train_top1_error", "train_top5_error", "images_per_second", "data_wait_percent", "gpu_percent")
    journal.mkdir()
    for number, first in enumerate(range(0, POINTS, POINTS_IN_A_SEGMENT)):
        points = [
            Point(
                step=step,
                time=3.0 * step,
                metrics={"train_loss": loss, "lr": 0.01, "epoch": step / 5005} | dict.fromkeys(others, 3 * loss),
            )
            for step, loss in enumerate(losses[first : first + POINTS_IN_A_SEGMENT].tolist(), first + 1)
        ]
        (journal / f"{number:07}.json").write_text(Segment(resumed_from=0, began=0, points=points).model_dump_json())
    return {"long": long.name, "real": real.id, "evaluation": evaluation.id, "tracked": track_loss(long.name, losses)}


def track_loss(run_id: str, losses: np.ndarray) -> str:
    """MLflow gets only the one curve that is timed, which favours it."""
    from mlflow.entities import Metric

    tracked = (mlflow_record.page_of(run_id) or "").rpartition("/")[2]
    metrics = [Metric("train_loss", loss, step, step) for step, loss in enumerate(losses.tolist(), 1)]
    mlflow_record.connect(mlflow_record.tracking_uri()).log_batch(tracked, metrics)
    return tracked


def milliseconds(request: Callable[[], httpx.Response], rounds: int = ROUNDS) -> list[float]:
    """The first request counts too."""
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        request().raise_for_status()
        times.append(1000 * (time.perf_counter() - began))
    return times


def pages_of(owner: Visitor, made: dict[str, str]) -> dict[str, str]:
    long, dataset = made["long"], owner.json("/api/datasets")["datasets"][0]["id"]
    ten = "&".join(f"run={run['run']}" for run in owner.json("/api/runs", limit=10)["runs"])
    return {
        "runs": "/",
        "runs, searched and sorted": "/?q=trial+1&sort=top1_error&page=9",
        "long run": f"/runs/{long}/",
        "its 7 charts": f"/runs/{long}/charts",
        "its charts, zoomed": f"/runs/{long}/charts?start=20&end=30",
        "compare 10": f"/compare/?{ten}",
        "their charts": f"/compare/charts?{ten}&seeds=1",
        "evaluation": f"/runs/{made['evaluation']}/",
        "new job": "/new/",
        "leaderboard": "/leaderboards/",
        "ILSVRC leaderboard": "/leaderboards/?board=ilsvrc2012",
        "papers, VGG": "/papers/",
        "papers, ZFNet": "/papers/zfnet/",
        "data sets": "/data/",
        "data set": f"/data/{dataset}/",
        "try it": "/try/",
        "cluster": "/cluster/",
    }


def beside_mlflow(owner: Visitor, peer: httpx.Client, made: dict[str, str]) -> None:
    def search(count: int) -> httpx.Response:
        return peer.post("/api/2.0/mlflow/runs/search", json={"experiment_ids": ["1"], "max_results": count})

    sampled = {"run_ids": made["tracked"], "metric_key": "train_loss", "max_results": 1000}
    curve = f"/api/runs/{made['long']}/curves?metric=train_loss"
    pairs = {
        "50 runs, as the page": (lambda: owner.get("/"), lambda: search(50)),
        "50 runs, as JSON": (lambda: owner.get("/api/runs"), lambda: search(50)),
        "all runs": (lambda: owner.get(f"/api/runs?limit={RUNS}"), lambda: search(RUNS)),
        "the curve, thinned": (
            lambda: owner.get(curve),
            lambda: peer.get("/ajax-api/2.0/mlflow/metrics/get-history-bulk-interval", params=sampled),
        ),
    }
    for name, requests in pairs.items():
        ours, theirs = map(
            statistics.median, zip(*([milliseconds(each, 1)[0] for each in requests] for _ in range(9)), strict=True)
        )
        print(f"{name:28} Convoy {ours:6.0f} ms, MLflow {theirs:6.0f} ms, {theirs / ours:5.1f}x")
    ours, theirs = (request().json() for request in pairs["the curve, thinned"])
    kept = SPIKE_STEP in ours["curves"]["train_loss"]["x"], SPIKE_STEP in [point["step"] for point in theirs["metrics"]]
    print("The one-step spike is kept: Convoy {}, MLflow {}".format(*kept))


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    port = free_port()
    os.environ |= {"CONVOY_HOME": str(folder / "home"), "MLFLOW_DISABLE_TELEMETRY": "true"}
    if not (notes := folder / "made.json").exists():
        notes.write_text(json.dumps(make_runs(folder)))
        shutil.copy(folder / "home" / "mlflow.db", folder / "server.db")
    made, address = json.loads(notes.read_text()), f"http://127.0.0.1:{port}"
    for file in [*(folder / "home").glob("dashboard.db*"), *(folder / "home").glob("curves/*")]:
        file.unlink()

    with mlflow_server(folder, port), running_site(folder, MLFLOW_TRACKING_URI=address) as site:
        owner, began = Visitor(site.address, site.link), time.monotonic()
        wait_until(lambda: time.sleep(1) or owner.json("/api/runs", limit=1)["count"] == RUNS, seconds=900)
        print(f"The index of {RUNS:,} runs was built in {time.monotonic() - began:.0f} s.")
        pages = pages_of(owner, made)
        for name, path in pages.items():
            times = milliseconds(lambda path=path: owner.get(path))
            print(f"{name:28} p50 {np.median(times):4.0f}, p95 {np.percentile(times, 95):4.0f}, top {max(times):4.0f}")
        beside_mlflow(owner, httpx.Client(base_url=address, trust_env=False, timeout=120), made)

        servers = [each for each in psutil.Process().children(recursive=True) if str(port) in " ".join(each.cmdline())]
        for service, frozen in {"MLflow": servers, "Ray": site.children("dashboard/dashboard.py")}.items():
            for process in frozen:
                process.suspend()
            times = [each for path in pages.values() for each in milliseconds(lambda path=path: owner.get(path), 5)]
            wait_until(lambda service=service: f"{service} is down" in owner.page("/"))
            times += [each for path in pages.values() for each in milliseconds(lambda path=path: owner.get(path), 5)]
            print(f"With {service} frozen, the slowest page took {max(times):.0f} ms.")
            for process in frozen:
                process.resume()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
