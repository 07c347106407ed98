import json
import re
import shutil
import time
import tomllib
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from convoy_platform.supervision.metrics import serve_metrics
from convoy_workers.data.packing.verify import verify
from convoy_workers.storage import locate
from tests.command import convoy, refusal, wait_until
from tests.deployment.kubernetes import call
from tests.helpers import make_dataset
from tests.services import free_port, program, serving
from tests.supervision.by_hand import compute, submit
from tests.supervision.conftest import launches  # noqa: F401

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"


def test_the_pins_meet_every_dependency():
    pins = dict(line.split("==") for file in INFRA.glob("pins/*.txt") for line in file.read_text().splitlines()[1:])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [
        *project["dependencies"],
        *(each for extra in ("cluster", "postgres") for each in project["optional-dependencies"][extra]),
    ]
    for requirement in map(Requirement, wanted):
        assert requirement.name == project["name"] or pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_the_dockerfile_copies_only_what_exists_and_is_sent_to_the_builder():
    copied = {
        word
        for line in re.findall(r"(?m)^COPY ([^-].*) \S+$", (INFRA / "Dockerfile").read_text())
        for word in line.split()
    }
    assert copied == set(re.findall(r"(?m)^!(.*)", (INFRA / "Dockerfile.dockerignore").read_text()))
    assert all((ROOT / name).exists() for name in copied)


def test_compose_takes_both_files_publishes_on_loopback_and_has_no_default_password(monkeypatch):
    files = ["-f", INFRA / "compose.yaml", "-f", INFRA / "compose.monitoring.yaml", "config", "--format", "json"]
    with pytest.raises(RuntimeError, match="Choose a password"):
        call("docker-compose", *files)
    monkeypatch.setenv("GRAFANA_PASSWORD", "any")
    services = json.loads(call("docker-compose", *files))["services"]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    assert all(
        Path(volume["source"]).is_dir()
        for each in services.values()
        for volume in each["volumes"]
        if volume["type"] == "bind"
    )


def test_rays_launcher_takes_its_file():
    from ray.autoscaler._private.util import fillout_defaults, validate_config

    validate_config(config := fillout_defaults(yaml.safe_load((INFRA / "ray-cluster.yaml").read_text())))
    assert config["available_node_types"][config["head_node_type"]]["resources"] == {"CPU": 0}


@pytest.mark.usefixtures("launches")
def test_prometheus_scrapes_a_run_and_every_alert_and_panel_has_its_figures(tiny_data, tmp_path, monkeypatch):
    compute(run := submit(tiny_data))
    submit(tiny_data)
    monkeypatch.setenv("CONVOY_METRICS_ADDRESS", str(metrics_port := free_port()))
    serve_metrics("embedded")
    folder, port = shutil.copytree(INFRA / "prometheus", tmp_path / "prometheus"), free_port()
    config = folder / "prometheus.yml"
    config.write_text(config.read_text().replace("convoy:9400", f"127.0.0.1:{metrics_port}").replace("15s", "500ms"))
    command = [program("prometheus"), f"--config.file={config}", f"--web.listen-address=127.0.0.1:{port}"]

    with (
        serving(command, port, cwd=folder),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):

        def query(expression):
            found = client.get("/api/v1/query", params={"query": expression}).json()["data"]["result"]
            return {
                each["metric"].get("run") or each["metric"].get("status"): float(each["value"][1]) for each in found
            }

        def rules():
            return client.get("/api/v1/rules").json()["data"]["groups"][0]["rules"]

        wait_until(lambda: client.get("/-/ready").is_success and query("convoy_runs"))
        assert query("convoy_runs") == {"running": 1, "queued": 1, "lost": 0}
        assert query("convoy_training_progress_ratio") == {run.id: 1}
        assert query("convoy_training_top1_error_percent") == {run.id: run.show()["top1_error"]}
        assert 0 < query("convoy_training_checkpoint_age_seconds")[run.id] < 60
        panels = json.loads((INFRA / "grafana/dashboards/convoy.json").read_text())["panels"]
        assert all(query(target["expr"]) for panel in panels for target in panel["targets"])
        wait_until(
            lambda: {(rule["health"], rule["state"]) for rule in rules()} <= {("ok", "inactive"), ("ok", "pending")}
        )
        assert all(query(name) for rule in rules() for name in re.findall(r"convoy_\w+", rule["query"]))

        monkeypatch.setattr(
            "convoy_platform.supervision.metrics.time", SimpleNamespace(time=lambda: time.time() + 3600)
        )
        overdue = {"ConvoyRunStalled", "ConvoyCheckpointOverdue"}
        wait_until(lambda: overdue <= {rule["name"] for rule in rules() if rule["state"] == "pending"}, 30)


def test_a_data_set_is_copied_to_s3_whole_and_never_over_another(tiny_data, s3_address, tmp_path):
    dest = s3_address("copied")
    (locate(dest) / next(Path(tiny_data).glob("train-*.tar")).name).write("what an earlier try left")
    assert convoy("data", "copy", tiny_data, dest)["splits"] == {"train": 101, "val": 23}
    assert verify(dest) == []
    assert "holds another data set" in refusal("data", "copy", make_dataset(tmp_path / "other", {"train": 7}), dest)
