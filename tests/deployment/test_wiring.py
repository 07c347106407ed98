"""The chart's containers, run as its manifests say."""

import json
import re
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest

from tests.command import tiny_options, wait_until
from tests.dashboard.site import Visitor
from tests.deployment.kubernetes import CHART
from tests.deployment.pods import Release
from tests.helpers import TINY, write_images
from tests.services import S3_KEYS

pytestmark = pytest.mark.timeout(900)

TWO_CORES = {
    "dataVolumes": {"raw": "downloads"},
    "pack": {"enabled": True, "name": "colours", "source": "/data/raw/my images", "options": ["--seed", 1]},
    "ray": {"workerGroups": {"cpu": {"gpus": 0, "cpus": 2, "maxReplicas": 1, "sharedMemory": "512Mi"}}},
}


@contextmanager
def running(namespace, values, replicas=1):
    namespace.helm("install", "convoy", CHART, values=TWO_CORES | values)
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        release = Release(namespace, folder)
        try:
            write_images(release.folder / "downloads" / "my images", {"train": 101, "val": 23})
            release.pod("keys").start().complete()
            packing, database, head = (
                release.pod("pack").start(),
                release.pod("postgresql").start(),
                release.start_ray(),
            )
            database.wait_until_ready()
            with ThreadPoolExecutor() as pool:
                pods = [release.pod(name) for name in ("mlflow", "supervisor", *["dashboard"] * replicas)]
                mlflow, supervisor, *dashboards = pool.map(lambda pod: pod.start().wait_until_ready(), pods)
            head.wait_until_ready()
            packing.complete()
            link = httpx.URL(dashboards[0].execute("convoy", "login").decode().strip())
            owner = Visitor(dashboards[0].url(8400), link.path)
            wait_until(lambda: owner.json("/api/datasets")["datasets"])
            wait_until(lambda: {"up"} == {owner.json("/api/cluster")[name] for name in ("ray", "mlflow", "supervisor")})
            parts = {"database": database, "head": head, "mlflow": mlflow, "supervisor": supervisor}
            yield SimpleNamespace(release=release, owner=owner, dashboards=dashboards, **parts)
        except BaseException:
            print(*(f"==== {pod.name}\n{pod.log}" for pod in release.pods if pod.processes), sep="\n")
            raise
        finally:
            release.close()


def status_at(url, **headers):
    return httpx.get(url, headers=headers, trust_env=False).status_code


def test_on_s3_from_no_workers_it_trains_through_the_rest_api_and_ray_job_submit(namespace, s3_address):
    namespace.kubectl("create", "secret", "generic", "s3", *(f"--from-literal={k}={v}" for k, v in S3_KEYS.items()))
    s3 = {"bucket": "bucket", "prefix": namespace.name, "endpoint": f"http://127.0.0.1:{s3_address.port}"}
    with running(namespace, {"storage": {"kind": "s3", "s3": s3 | {"credentialsSecret": "s3"}}}) as site:
        owner, keys = site.owner, site.release.secret("convoy-keys")
        too_large = owner.api("POST", "/train", {"recipe": "vgg-a", "data": "colours", "workers": 3})
        assert "never hold more than 2" in too_large.json()["error"] and not site.release.workers()
        first = owner.ended(owner.submit("train", recipe="vgg-a", data="colours", settings=TINY))
        assert (first["status"], first["step"]) == ("finished", 26), first["reason"]
        assert first["weights"].startswith(f"s3://bucket/{namespace.name}/runs/")
        site.release.workers()[0].wait_until_ready()

        job = ["convoy", "train", "vgg-a", "--data", first["spec"]["data"], "--workers", "2", *tiny_options()]
        said = (
            site.dashboards[0]
            .execute("env", f"RAY_ADDRESS={site.head.url(8265)}", "ray", "job", "submit", "--", *job)
            .decode()
        )
        second = owner.ended(re.search(r"Run (vgg-a-\w+)", said)[1])
        assert (second["status"], second["step"]) == ("finished", 26)

        tracked = owner.post("/mlflow/api/2.0/mlflow/runs/search", json={"experiment_ids": ["1"]}).json()["runs"]
        assert {run["info"]["run_name"]: run["info"]["status"] for run in tracked} == {
            first["run"]: "FINISHED",
            second["run"]: "FINISHED",
        }
        assert "MLflow" in owner.page("/mlflow/")
        assert 'convoy_reachable{service="database"} 1.0' in httpx.get(site.supervisor.url(9400), trust_env=False).text

        experiment, token = (
            f"{site.mlflow.url(5000)}/mlflow/api/2.0/mlflow/experiments/get?experiment_id=1",
            keys["mlflow_token"],
        )
        assert status_at(experiment) == status_at(experiment, Authorization="Bearer wrong") == 401
        assert status_at(f"{site.head.url(8265)}/api/jobs/") == 401
        for ending in ("", f".{namespace.name}", f".{namespace.name}.svc", f".{namespace.name}.svc.cluster.local"):
            assert status_at(experiment, Host=f"convoy-mlflow{ending}:5000", Authorization=f"Bearer {token}") == 200
            assert status_at(f"{site.dashboards[0].url(8400)}/login/", Host=f"convoy-dashboard{ending}:8400") == 200
        assert status_at(f"{site.dashboards[0].url(8400)}/login/", Host="elsewhere.example.org") == 400

        for job in ("keys", "pack"):  # as after an upgrade
            site.release.pod(job).start().complete()
        assert Release(namespace, site.release.folder).secret("convoy-keys") == keys


@pytest.mark.acceptance
def test_on_a_volume_it_passes_its_test_outlives_a_worker_and_is_restored_from_a_backup(namespace):
    fixed = {"ray": TWO_CORES["ray"] | {"autoscaling": {"enabled": False}}}
    with running(namespace, fixed, replicas=2) as site:
        owner, (dashboard, replica) = site.owner, site.dashboards
        wait_until(site.release.workers)[0].wait_until_ready()
        site.release.pod("selftest").start().complete()
        assert sorted(each.name for each in (site.release.folder / "convoy-storage").iterdir()) == ["data", "runs"]

        elsewhere = Visitor(replica.url(8400))
        elsewhere.cookies = owner.cookies
        run_id = elsewhere.submit("train", recipe="vgg-a", data="colours", settings=TINY | {"schedule.epochs": 15})
        wait_until(lambda: owner.json(f"/api/runs/{run_id}")["step"])
        assert (
            f'convoy_training_checkpoint_age_seconds{{run="{run_id}"}}'
            in httpx.get(site.supervisor.url(9400), trust_env=False).text
        )
        site.release.workers()[0].process.send_signal(signal.SIGTERM)
        run = owner.ended(run_id)
        assert (run["status"], run["step"], run["attempt"]) == ("finished", 195, 2)
        assert any("is being shut down, at step" in line for line in owner.json(f"/api/runs/{run_id}/logs")["lines"])

        exported = json.loads(
            dashboard.execute("convoy", "export", run_id, "--format", "mlflow", "--name", "a", "--json")
        )
        assert exported and any((site.release.folder / "convoy-storage" / "mlflow-artifacts").rglob("MLmodel"))

        dump = site.database.execute("pg_dump", "--format=custom")
        for pod in (site.mlflow, site.supervisor, dashboard, replica):
            pod.kill()
        site.database.execute("psql", "--command", "DROP SCHEMA public, mlflow CASCADE; CREATE SCHEMA public")
        site.database.execute("pg_restore", "--dbname=convoy", "--single-transaction", given=dump)
        for pod in (site.mlflow, dashboard):
            pod.start().wait_until_ready()
        assert owner.json(f"/api/runs/{run_id}")["top1_error"] == run["top1_error"]
        wait_until(lambda: owner.json("/api/cluster")["mlflow"] == "up")
        assert run_id in owner.post("/mlflow/api/2.0/mlflow/runs/search", json={"experiment_ids": ["1"]}).text
