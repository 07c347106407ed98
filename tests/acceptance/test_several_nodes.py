"""A Ray head and two nodes of one core each, which meet over a network, with a supervisor on the head."""

import itertools
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from convoy_platform import api
from convoy_platform.cluster.embedded import PRIVATE_RAY
from convoy_platform.runs.records import run_folder
from tests.acceptance.nodes import Network, skip_unless_possible
from tests.command import CONVOY, RAY, tiny_options, wait_until
from tests.helpers import LEARNS

pytestmark = pytest.mark.acceptance

FOR_ONE_MACHINE = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
PATIENCE_SECONDS = 900
LONG_RUN = LEARNS | {"schedule.epochs": 10**6, "min_workers": 1, "checkpoint.every_steps": 10}


class Cluster:
    def __init__(self, network, folder, ray_folder):
        self.network, self.home, self._folder, self._ray_folder = network, folder / "home", folder, ray_folder
        self._numbers = itertools.count(1)
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self._variables = {
            name: value for name, value in (os.environ | PRIVATE_RAY).items() if name not in FOR_ONE_MACHINE
        }
        self._variables |= {
            "HOME": str(folder),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "CONVOY_HOME": str(self.home),
            "CUDA_VISIBLE_DEVICES": "",
            "RAY_TMPDIR": ray_folder,
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }
        self._as_client = self._variables | {"RAY_ADDRESS": "http://127.0.0.1:8265"}
        self.head = self._start_ray(network.add("head", knows_its_address=True), "--head", "--num-cpus=0")
        self.nodes = [self.add_node(), self.add_node()]
        self.head.start(CONVOY, "supervisor", log=folder / "supervisor.log", env=self._as_client)

    def add_node(self):
        node = self.network.add(f"node{next(self._numbers)}")
        return self._start_ray(node, f"--address={self.head.address}:6379", "--num-cpus=1")

    def _start_ray(self, machine, *options):
        (disk := self._folder / machine.name).mkdir()
        machine.run("mount", "--bind", disk, self._ray_folder)
        own = [f"--node-ip-address={machine.address}", "--num-gpus=0", "--object-store-memory=100000000"]
        log = disk / "ray.log"

        def starts():
            ray = machine.start(RAY, "start", "--block", *own, *options, log=log, env=self._variables)
            wait_until(lambda: "Ray runtime started" in log.read_text() or ray.poll(), PATIENCE_SECONDS)
            return ray.poll() is None

        # Ray gives a node 30 s to start, which a busy machine can miss.
        assert any(starts() for _ in range(5)), log.read_text()
        return machine

    def convoy(self, *arguments, exit_code=0):
        command = self.head.command(CONVOY, *arguments, "--json")
        done = subprocess.run(command, capture_output=True, text=True, env=self._as_client)
        assert done.returncode == exit_code, done.stdout + done.stderr
        return json.loads(done.stdout)

    def doctor(self, data, settings=None, exit_code=0):
        job = ["vgg-a", "--data", data, "--workers", 2, *tiny_options(settings)]
        shown = self.convoy("doctor", *job, exit_code=exit_code)
        print(
            *(" ".join(filter(None, map(check.get, ("name", "status", "text", "mend")))) for check in shown["checks"]),
            sep="\n",
        )
        assert shown["ok"] is (exit_code == 0)
        return {check["name"]: check for check in shown["checks"]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    skip_unless_possible()
    folder = tmp_path_factory.mktemp("nodes")
    with tempfile.TemporaryDirectory(dir="/tmp") as ray_folder, Network(folder) as network:  # short, for its sockets
        yield Cluster(network, folder, ray_folder)


@pytest.fixture(autouse=True)
def home(cluster, monkeypatch):
    monkeypatch.setenv("CONVOY_HOME", str(cluster.home))


def failed(checks):
    return [name for name, check in checks.items() if check["status"] == "failed"]


def test_the_doctor_passes(cluster, tiny_data):
    checks = cluster.doctor(tiny_data)
    assert checks["workers"]["figures"] == {"workers": 2, "nodes": 2}
    assert {checks[name]["status"] for name in ("supervisor", "collectives", "storage", "gradients")} == {"passed"}


def wait_for_training(run, nodes, what):
    """Until its latest attempt has a checkpoint of its own from these very nodes."""
    began, names = time.monotonic(), sorted(node.name for node in nodes)

    def is_training():
        shown = run.show()
        assert shown["status"] in ("queued", "running", "lost"), "\n".join(run.logs())
        attempt = run_folder(run.id).attempt(shown["attempt"])
        is_there = attempt.has_begun() and sorted(json.loads(attempt.versions.read())["hosts"]) == names
        time.sleep(0.5)
        return is_there and str(shown["weights"]).startswith(str(attempt.location))

    wait_until(is_training, PATIENCE_SECONDS)
    print(f"{what}: training on {', '.join(names)} after {time.monotonic() - began:.0f} s")


def test_a_run_carries_on_without_a_node_and_grows_again(cluster, tiny_data, request):
    job = ["vgg-a", "--data", tiny_data, "--workers", 2, *tiny_options(LONG_RUN)]
    run = api.Run(cluster.convoy("train", *job, "--detach")["run"])
    request.addfinalizer(lambda: cluster.convoy("stop", run.id, "--force"))
    wait_for_training(run, cluster.nodes, "submitted")

    for fault, strike in {"cut off": cluster.network.cut, "killed": lambda node: node.kill()}.items():
        # The leader's node when cut off, as it still reaches the storage and could go on writing.
        hosts = json.loads(run_folder(run.id).attempts()[-1].versions.read())["hosts"]
        (victim,) = (node for node in cluster.nodes if node.name == hosts[fault == "killed"])
        cluster.nodes.remove(victim)
        strike(victim)
        wait_for_training(run, cluster.nodes, f"a node was {fault}")
        cluster.nodes.append(cluster.add_node())
        wait_for_training(run, cluster.nodes, "a node has joined")

    shown = cluster.convoy("stop", run.id)
    print(*(line for line in run.logs() if "Epoch" not in line), sep="\n")
    assert (shown["status"], shown["attempt"]) == ("stopped", 5)
    assert sum("Resuming from the checkpoint" in line for line in run.logs()) == 4
    steps = sorted(run.curves()["train_loss"])
    assert set(range(5, shown["step"] + 1, 5)) <= set(steps) and steps[-1] <= shown["step"]


def test_the_doctor_measures_a_slow_link(cluster, tiny_data):
    with cluster.network.slowed(cluster.nodes[1], "8mbit"):
        checks = cluster.doctor(tiny_data, {"schedule.epochs": 10**4}, exit_code=1)
    assert "network" in failed(checks)
    assert 0.5e6 < checks["network"]["figures"]["bytes_per_second"] < 1.1e6


def test_the_doctor_names_a_node_that_lacks_the_data(cluster, tiny_data):
    with cluster.nodes[1].without(tiny_data):
        checks = cluster.doctor(tiny_data, exit_code=1)
    assert failed(checks) == ["workers"]
    assert f"on {cluster.nodes[1].name} finds no data set" in checks["workers"]["text"]


def test_the_doctor_names_a_node_that_lacks_the_runs(cluster, tiny_data):
    with cluster.nodes[0].without(cluster.home):
        checks = cluster.doctor(tiny_data, exit_code=1)
    assert failed(checks) == ["workers"]
    assert f"on {cluster.nodes[0].name} cannot see" in checks["workers"]["text"]
